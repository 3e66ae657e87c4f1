#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>

#include "base/cancel.h"
#include "base/result.h"
#include "fuse/wire/protocol.h"

namespace pcache::fuse {

// Lets one thread at a time deal with each node. Thread-safe.
class Turns {
 public:
  // Lasts until it is dropped, which must be before the Turns are.
  using Turn = std::shared_ptr<void>;

  // The wait can be cancelled.
  [[nodiscard]] Result<Turn> Take(NodeId id) {
    std::unique_lock lock(mutex_);
    PCACHE_TRY(WaitUntil(ended_, lock, Instant::max(), [&] { return !taken_.contains(id); }));
    return Begin(id);
  }

  // Null if another thread has it.
  [[nodiscard]] Turn TryTake(NodeId id) {
    const std::scoped_lock lock(mutex_);
    return taken_.contains(id) ? nullptr : Begin(id);
  }

 private:
  Turn Begin(NodeId id) {
    taken_.insert(id);
    return {this, [this, id](const void* /*turns*/) {
              const std::scoped_lock lock(mutex_);
              taken_.erase(id);
              ended_.notify_all();
            }};
  }

  std::mutex mutex_;
  std::condition_variable ended_;
  std::set<NodeId> taken_;  // Guarded by mutex_.
};

}  // namespace pcache::fuse
