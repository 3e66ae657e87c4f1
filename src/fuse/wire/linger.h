#pragma once

#include <algorithm>
#include <atomic>

#include "base/clock.h"

namespace pcache::fuse {

// Decides when a thread should poll for the next request rather than sleep. A program that opens
// one file after another is back within microseconds, and waking an idle processor for it costs
// more than answering it. Polling that finds nothing is tried less and less often. Thread-safe.
class Linger {
 public:
  static constexpr Duration kLimit = 50us;

  // At most one thread is told yes, until it calls End.
  [[nodiscard]] bool Begin() {
    if (taken_.exchange(true)) return false;
    if (turns_to_skip_ == 0) return true;
    --turns_to_skip_;
    taken_ = false;
    return false;
  }

  void End(bool paid_off) {
    turns_to_skip_ = paid_off ? 0 : penalty_;
    penalty_ = paid_off ? penalty_ / 2 : std::min((2 * penalty_) + 1, kMaxPenalty);
    taken_ = false;
  }

 private:
  static constexpr int kMaxPenalty = 255;

  std::atomic<bool> taken_ = false;  // Guards everything below.
  int turns_to_skip_ = 0;
  int penalty_ = 0;
};

}  // namespace pcache::fuse
