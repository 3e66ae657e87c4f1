#include "jobs/upkeep/persister.h"

#include "base/cancel.h"
#include "base/log.h"
#include "rpc/upkeep_methods.h"

namespace pcache::jobs {
namespace {

constexpr Duration kShortestRest = 10ms;
constexpr Duration kPauseWhileWaiting = 100ms;
constexpr Duration kPauseWhileIdle = 5s;
// Handing out every waiting delete in every round would cost more than the uploads.
constexpr Duration kThoroughRoundInterval = 500ms;
// A round reads the whole queue, so a long queue gets fewer of them.
constexpr int kRestPerWork = 10;

}  // namespace

Persister::Persister(rpc::Channel& master, HandOut hand_out)
    : master_(master),
      hand_out_(std::move(hand_out)),
      rounds_("persist-rounds", [this] { return Step(); }) {}

void Persister::NoteChange() {
  const std::scoped_lock lock(mutex_);
  changed_ = true;
  has_changed_.notify_one();
}

Duration Persister::Step() {
  {
    std::unique_lock lock(mutex_);
    const Status woken = WaitUntil(has_changed_, lock, next_round_, [this] { return changed_; });
    if (Is(woken, Code::kInterrupted)) return {};
    changed_ = false;
  }
  const Instant began = Now();
  const Result<Round> round = GoRound();
  if (!round && !Is(round, Code::kInterrupted)) LogWarning("persisting: {}", round.error().message);
  next_round_ = Now() + (!round || round->waiting ? kPauseWhileWaiting : kPauseWhileIdle);
  if (!round || round->origin_down) return 250ms;
  return std::clamp<Duration>(kRestPerWork * (Now() - began - round->handing_out), kShortestRest,
                              1s);
}

Result<Persister::Round> Persister::GoRound() {
  Round round;
  pb::ListWorkRequest request;
  request.set_brief(Now() < next_thorough_round_);
  do {
    const pb::ListWorkReply due = PCACHE_TRY(master_.Call(rpc::kListWork, request));
    round.waiting |= due.waiting();
    if (request.after().empty()) request.set_uploaded_before(due.uploaded_before());
    const Instant began = Now();
    round.origin_down =
        !due.keys().empty() && !PCACHE_TRY(hand_out_(due, request.uploaded_before()));
    round.handing_out += Now() - began;
    request.set_after(due.next());
  } while (!request.after().empty() && !round.origin_down);
  if (!request.brief()) next_thorough_round_ = Now() + kThoroughRoundInterval;
  return round;
}

}  // namespace pcache::jobs
