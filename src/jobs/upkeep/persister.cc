#include "jobs/upkeep/persister.h"

#include "base/cancel.h"
#include "base/log.h"
#include "jobs/upkeep/transfer.h"
#include "rpc/upkeep_methods.h"

namespace pcache::jobs {
namespace {

constexpr size_t kParallelUploads = 32;
constexpr Duration kShortestRest = 10ms;
constexpr Duration kPauseWhileWaiting = 100ms;
constexpr Duration kPauseWhileIdle = 5s;
// A round reads the whole queue, so a long queue gets fewer of them.
constexpr int kRestPerWork = 10;

}  // namespace

Persister::Persister(client::LinkClient& client, origin::Resolver origins)
    : client_(client),
      origins_(std::move(origins)),
      pool_("persist", kParallelUploads, kParallelUploads),
      subscription_(client.Subscribe([this](const client::Change& change) {
        using Kind = client::Change::Kind;
        if (change.kind == Kind::kQueued || change.kind == Kind::kEverything) NoteChange();
      })),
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
  Duration waited{};
  const Result<bool> waiting = Round(waited);
  if (!waiting && !Is(waiting, Code::kInterrupted))
    LogWarning("persisting: {}", waiting.error().message);
  next_round_ = Now() + (waiting.value_or(true) ? kPauseWhileWaiting : kPauseWhileIdle);
  if (!waiting || origin_down_) return 250ms;
  return std::clamp<Duration>(kRestPerWork * (Now() - began - waited), kShortestRest, 1s);
}

// Says whether anything is queued. Adds the time it spent waiting for uploads to `waited`.
Result<bool> Persister::Round(Duration& waited) {
  bool waiting = false;
  Revision uploaded_before = 0;
  size_t started = 0;
  pb::ListWorkRequest request;
  do {
    const pb::ListWorkReply due = PCACHE_TRY(client_.master().Call(rpc::kListWork, request));
    waiting |= due.waiting();
    if (request.after().empty()) uploaded_before = due.uploaded_before();
    for (const std::string& key : due.keys()) {
      // While the origin is down, a few attempts a round are enough to notice its return.
      if (origin_down_ && started >= kParallelUploads) return true;
      if (const std::scoped_lock lock(mutex_); !in_flight_.insert(key).second) continue;
      ++started;
      const Instant began = Now();
      PCACHE_TRY(pool_.Submit([this, key, uploaded_before] {
        Persist(key, uploaded_before);
        const std::scoped_lock lock(mutex_);
        in_flight_.erase(key);
      }));
      waited += Now() - began;
    }
    request.set_after(due.next());
  } while (!request.after().empty());
  if (started == 0) origin_down_ = false;
  return waiting;
}

void Persister::Persist(const std::string& key, Revision uploaded_before) {
  pb::BeginWorkRequest begin;
  begin.set_lease(client_.lease());
  begin.set_key(key);
  begin.set_uploaded_before(uploaded_before);
  const Result<pb::Work> work = client_.master().Call(rpc::kBeginWork, begin);
  if (work && work->action() == pb::Work::NONE) return;

  const auto transfer = [&]() -> Result<pb::FinishWorkRequest> {
    if (!work) return std::unexpected(work.error());
    return Transfer(client_, *PCACHE_TRY(origins_(work->link())), *work);
  };
  Result<pb::FinishWorkRequest> outcome = transfer();
  if (Is(outcome, Code::kInterrupted)) return;
  origin_down_ = Is(outcome, Code::kUnavailable);

  pb::FinishWorkRequest finish = outcome.value_or(pb::FinishWorkRequest());
  if (!outcome) {
    finish.set_outcome(pb::FinishWorkRequest::FAILED);
    finish.set_error(outcome.error().message);
  }
  finish.set_lease(begin.lease());
  finish.set_key(key);
  // The intent is on record, so the next attempt finds out what happened.
  if (const auto finished = client_.master().Call(rpc::kFinishWork, finish); !finished) {
    LogWarning("recording the upload of {}: {}", key, finished.error().message);
  }
}

}  // namespace pcache::jobs
