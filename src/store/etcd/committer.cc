#include "store/etcd/committer.h"

#include "base/cancel.h"
#include "base/hash.h"

namespace pcache::store::etcd {
namespace {

// After this many failed transactions a commit goes alone, so that others' races cannot starve it.
constexpr int kSharedTries = 2;
// How many commits that cannot join a batch are looked past.
constexpr size_t kMostCommitsSkipped = 32;

}  // namespace

// Lives on its caller's stack. Outside the queue it belongs to the thread, until it has an outcome.
struct Committer::Waiter {
  const Commit& commit;
  const Instant arrived = Now();
  int tries = 0;
  std::optional<Result<Revision>> outcome;
  std::condition_variable finished;
};

Committer::Committer(Client& client, const Layout& layout, RocksTable& table, Mirror& mirror,
                     Barrier& barrier)
    : client_(client),
      layout_(layout),
      table_(table),
      mirror_(mirror),
      barrier_(barrier),
      thread_("etcd-commit", [this] { return Drain(); }) {}

Result<Revision> Committer::Apply(const Commit& commit) {
  Waiter waiter{commit};
  std::unique_lock lock(mutex_);
  queue_.push_back(&waiter);
  if (queue_.size() == 1) thread_.Wake();
  while (!waiter.finished.wait_for(lock, kCancelPollInterval,
                                   [&] { return waiter.outcome.has_value(); })) {
    if (Cancelled() && std::erase(queue_, &waiter) != 0) {
      return Fail(Code::kInterrupted, "interrupted");
    }
  }
  return *std::move(waiter.outcome);
}

Duration Committer::Drain() {
  for (;;) {
    Batch batch;
    const Waiters waiters = TakeBatch(batch);
    if (waiters.empty()) return 1h;
    Process(waiters, batch.Merged());
  }
}

Committer::Waiters Committer::TakeBatch(Batch& batch) {
  const std::scoped_lock lock(mutex_);
  Waiters taken;
  for (size_t next = 0; next < std::min(queue_.size(), kMostCommitsSkipped);) {
    Waiter* waiter = queue_[next];
    const bool alone = waiter->tries >= kSharedTries;
    if ((alone && !taken.empty()) || !batch.TryAdd(waiter->commit)) {
      ++next;
      continue;
    }
    taken.push_back(waiter);
    queue_.erase(queue_.begin() + static_cast<ptrdiff_t>(next));
    if (alone) break;
  }
  return taken;
}

void Committer::Process(const Waiters& waiters, const Commit& merged) {
  // The mirror may be behind, so its word alone fails nobody.
  const bool last_try = waiters.front()->tries >= kSharedTries;
  if (!last_try && !table_.Check(merged)) {
    Arbitrate(waiters);
    return;
  }

  const Result<Revision> outcome = Send(merged);
  if (waiters.size() > 1 && Is(outcome, Code::kConflict)) {
    Arbitrate(waiters);
  } else if (waiters.size() > 1 && Is(outcome, Code::kNoSpace)) {
    // Those that only delete can still succeed.
    for (Waiter* waiter : waiters) waiter->tries = kSharedTries;
    Requeue(waiters);
  } else {
    Finish(waiters, outcome);
  }
}

Result<Revision> Committer::Send(const Commit& commit) {
  PCACHE_TRY(mirror_.CheckIntact());
  const uint64_t nonce = Random64();
  mirror_.LookFor(nonce);
  const Result<pb::TxnReply> reply = client_.Txn(layout_.Encode(commit, mirror_.created(), nonce));
  if (reply && reply->succeeded()) return reply->header().revision();
  if (reply) return Fail(Code::kConflict, "a key changed during the transaction");

  // etcd applies the transaction that takes it past its quota, yet reports it as refused.
  const bool full = Is(reply, Code::kNoSpace);
  const bool caught_up = full && barrier_.Pass();
  const std::optional<Revision> sighting = mirror_.Sighting();
  if (sighting.value_or(0) != 0) return *sighting;
  if (!full) return std::unexpected(reply.error());
  if (!caught_up || !sighting) {
    return Fail(Code::kUnreachable, "etcd is full, and did not say whether it took the change");
  }
  return Fail(Code::kNoSpace,
              "etcd is full; if compaction does not make room, delete files or raise its "
              "--quota-backend-bytes");
}

// Fails those whose conditions do not hold, and queues the rest again.
void Committer::Arbitrate(Waiters waiters) {
  for (Waiter* waiter : waiters) ++waiter->tries;
  {
    // Whoever wants the same keys has lost too, and need not wait for a barrier each.
    const std::scoped_lock lock(mutex_);
    waiters.insert(waiters.end(), queue_.begin(), queue_.end());
    queue_.clear();
  }
  if (const Status current = barrier_.Pass(); !current) {
    Finish(waiters, std::unexpected(current.error()));
    return;
  }
  Waiters survivors;
  for (Waiter* waiter : waiters) {
    if (const Result<Revision> checked = table_.Check(waiter->commit)) {
      survivors.push_back(waiter);
    } else {
      Finish({waiter}, checked);
    }
  }
  Requeue(survivors);
}

void Committer::Finish(const Waiters& waiters, const Result<Revision>& outcome) {
  const std::scoped_lock lock(mutex_);
  const auto finish = [&](Waiter* waiter) {
    waiter->outcome = outcome;
    waiter->finished.notify_one();
  };
  std::ranges::for_each(waiters, finish);
  if (!Is(outcome, Code::kUnreachable)) return;

  // Otherwise each batch in the queue would add its own timeout to the wait of the next.
  const Instant long_ago = Now() - client_.attempt();
  std::erase_if(queue_, [&](Waiter* waiter) {
    if (waiter->arrived > long_ago) return false;
    finish(waiter);
    return true;
  });
}

void Committer::Requeue(const Waiters& waiters) {
  const std::scoped_lock lock(mutex_);
  queue_.insert(queue_.begin(), waiters.begin(), waiters.end());
}

}  // namespace pcache::store::etcd
