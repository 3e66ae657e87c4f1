#pragma once

#include <mutex>
#include <unordered_map>

#include "base/clock.h"
#include "base/ids.h"
#include "fuse/wire/protocol.h"

namespace pcache::fuse {

// The callers whose open was answered with ESTALE. The kernel then looks the whole path up afresh
// and opens again, but only once: a second ESTALE would reach the program. This recognises that
// second attempt, by the caller's thread id. Thread-safe.
class Refusals {
 public:
  // `to_write` is the file that the caller means to write, or 0.
  void Add(const fuse_in_header& refused, Ino to_write);
  // Follows the caller's walk along the path. `found` is 0 where it ends in failure.
  void NoteLookup(const fuse_in_header& lookup, NodeId found);
  [[nodiscard]] bool IsRetry(const fuse_in_header& open) const;
  // Call when an open has been answered with anything but a refusal.
  void Remove(const fuse_in_header& open);

  // Whether a writer is on its way back, and would be shut out by a passthrough handle.
  [[nodiscard]] bool AwaitsWriter(Ino ino) const;

 private:
  struct Refusal {
    NodeId node = 0;  // Where the caller has got to.
    Ino to_write = 0;
    Instant expires;
  };

  mutable std::mutex mutex_;
  std::unordered_map<uint64_t, Refusal> by_caller_;  // Guarded by mutex_.
};

}  // namespace pcache::fuse
