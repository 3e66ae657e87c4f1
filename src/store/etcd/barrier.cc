#include "store/etcd/barrier.h"

#include <thread>

#include "base/cancel.h"
#include "base/log.h"

namespace pcache::store::etcd {
namespace {

// A round costs every member of etcd, so the callers of a busy master are gathered into fewer.
constexpr size_t kLeastCrowd = 4;
constexpr Duration kCrowdMemory = 10ms;
constexpr Duration kGatheringTime = 500us;

}  // namespace

Barrier::Barrier(Client& client, Mirror& mirror)
    : client_(client), mirror_(mirror), thread_("etcd-barrier", [this] { return RunRounds(); }) {}

Status Barrier::Pass() {
  const Instant deadline = Now() + client_.patience();
  std::unique_lock lock(mutex_);
  // The round in progress may have been answered before this call.
  const uint64_t round = started_ + 1;
  ++callers_;
  if (std::exchange(wanted_, round) != round && started_ == finished_) thread_.Wake();

  const auto over = [&] { return finished_ >= round; };
  // A prompt answer is no wait, so work that cleans up after being cancelled can still read.
  if (!ended_.wait_for(lock, kCancelPollInterval, over)) {
    Status waited = WaitUntil(ended_, lock, deadline, over);
    if (Is(waited, Code::kInterrupted)) return waited;
    if (!waited) return catching_up_ ? mirror_.Lagging() : client_.Unreachable();
  }
  return passed_ >= round ? Status() : outcome_;
}

Duration Barrier::RunRounds() {
  std::unique_lock lock(mutex_);
  do {
    if (Now() - crowded_at_ < kCrowdMemory) {
      lock.unlock();
      std::this_thread::sleep_for(kGatheringTime);
      lock.lock();
    }
    if (std::exchange(callers_, 0) >= kLeastCrowd) crowded_at_ = Now();
    ++started_;
    lock.unlock();
    Status outcome = Round();
    lock.lock();
    if (outcome && !outcome_) LogInfo("etcd answers again");
    if (outcome_ && Is(outcome, Code::kUnreachable)) LogWarning("{}", outcome.error().message);
    finished_ = started_;
    if (outcome) passed_ = finished_;
    outcome_ = std::move(outcome);
    ended_.notify_all();
  } while (wanted_ > started_ && !Cancelled());
  return 1s;
}

Status Barrier::Round() {
  const Instant began = Now();
  const Revision revision = PCACHE_TRY(mirror_.FetchRevision());
  catching_up_ = true;
  Status caught_up = mirror_.CatchUp(revision);
  catching_up_ = false;
  if (caught_up) covered_ = began;
  return caught_up;
}

}  // namespace pcache::store::etcd
