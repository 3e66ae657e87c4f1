#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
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

 private:
  struct Waiter;
  using Waiters = std::vector<Waiter*>;

  Duration Drain();
  Waiters TakeBatch(Batch& batch);
  void Process(const Waiters& waiters, const Commit& merged);
  Result<Revision> Send(const Commit& commit);
  void Arbitrate(Waiters waiters);
  void Finish(const Waiters& waiters, const Result<Revision>& outcome);
  void Requeue(const Waiters& waiters);

  Client& client_;
  const Layout& layout_;
  RocksTable& table_;
  Mirror& mirror_;
  Barrier& barrier_;

  std::mutex mutex_;           // Guards queue_, and the outcome of each waiter.
  std::deque<Waiter*> queue_;  // At most one for each calling thread.

  Periodic thread_;
};

}  // namespace pcache::store::etcd
