#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "base/periodic.h"
#include "store/etcd/client.h"
#include "store/etcd/mirror.h"

namespace pcache::store::etcd {

// Makes reads of the mirror linearizable, at the price of one read of etcd for all the callers that
// wait together. It also runs every second unasked, so that a silent watch is noticed. Thread-safe.
class Barrier {
 public:
  // Both must outlive the barrier.
  Barrier(Client& client, Mirror& mirror);

  // Returns once the mirror has every commit that etcd had applied before the call.
  [[nodiscard]] Status Pass();
  // Whether the mirror is known to have every commit that etcd had applied by `time`.
  [[nodiscard]] bool Covers(Instant time) const { return covered_.load() >= time; }

 private:
  Duration RunRounds();
  Status Round();

  Client& client_;
  Mirror& mirror_;
  std::atomic<bool> catching_up_ = false;
  std::atomic<Instant> covered_ = Instant::min();

  std::mutex mutex_;  // Guards the rest, but for the thread.
  std::condition_variable ended_;
  // Numbers of rounds.
  uint64_t wanted_ = 0;
  size_t callers_ = 0;  // Of the next round.
  Instant crowded_at_;
  uint64_t started_ = 0;
  uint64_t finished_ = 0;
  uint64_t passed_ = 0;
  Status outcome_;  // Of round finished_.

  Periodic thread_;
};

}  // namespace pcache::store::etcd
