#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "base/periodic.h"
#include "store/etcd/barrier.h"
#include "store/etcd/batch.h"

namespace pcache::store::etcd {

// Sends commits to etcd, one transaction at a time; those that arrive meanwhile share the next.
// etcd decides whether their conditions hold. The mirror only spares it hopeless transactions, and
// tells which commits made one fail. Thread-safe.
class Committer {
 public:
  // All must outlive the committer.
  Committer(Client& client, const Layout& layout, RocksTable& table, Mirror& mirror,
            Barrier& barrier);

  // Has the contract of Store::Apply, for a commit that is within the limits and has mutations.
  // Cancellation waits for a transaction that has already left.
  [[nodiscard]] Result<Revision> Apply(const Commit& commit);

  // Has the contract of Store::Guess. It guesses that the mirror is current while this committer is
  // busy and no other writes, and the transaction that carries the commit proves it.
  [[nodiscard]] std::unique_ptr<Snapshot> Guess();

 private:
  struct Waiter;
  using Waiters = std::vector<Waiter*>;
  // Empty if the commit was not applied, but may deserve another try.
  using Verdict = std::optional<Result<Revision>>;

  // The newest transactions, with nobody else's between them.
  struct Streak {
    Revision first = 0;
    Revision last = 0;
    size_t length = 0;
    Instant extended;
    bool sending = false;  // One more, which another master may have shown already.
  };

  Verdict Submit(const Commit& commit, bool alone);
  Duration Drain();
  void ExpectBack(size_t callers, Duration round_trip);
  Waiters TakeBatch(Batch& batch);
  // Gives the verdict to those that `unfit` picks, and merges the commits of the rest.
  Commit SendBack(Waiters& waiters, const Verdict& verdict,
                  const std::function<bool(const Commit&)>& unfit);
  // These two take out of `waiters` those that they have given a verdict.
  Result<Revision> SendInStreak(Waiters& waiters, Commit merged);
  Result<Revision> SendWithConditions(Waiters& waiters);
  // Every member of etcd evaluates every condition. Given a revision at which they all hold, it
  // need only see that the store is still there, as it is unless another master is writing.
  Result<Revision> Send(const Commit& commit, Revision holds_at);
  void Finish(const Waiters& waiters, const Verdict& verdict);

  Client& client_;
  const Layout& layout_;
  RocksTable& table_;
  Mirror& mirror_;
  Barrier& barrier_;

  std::mutex mutex_;  // Guards the rest but for the thread, and the verdict of each waiter.
  std::deque<Waiter*> queue_;  // At most one for each calling thread.
  Streak streak_;              // Only the thread changes it, and so may read it without the lock.
  // The next transaction waits for so many commits, until then.
  size_t expected_ = 0;
  Instant linger_until_;
  std::condition_variable gathered_;

  Periodic thread_;
};

}  // namespace pcache::store::etcd
