#pragma once

#include <optional>
#include <vector>

#include "base/bytes.h"

namespace pcache::client {

// Watches one file's reads and says what to fetch ahead of them. It follows many streams at once,
// since the threads of a mapped model load look random together. Not thread-safe.
class ReadAhead {
 public:
  // `max_bytes` bounds what is ahead of all streams together.
  explicit ReadAhead(uint64_t max_bytes) : max_bytes_(max_bytes) {}

  // Call it before the read. What it returns may overlap `read`.
  [[nodiscard]] std::optional<ByteRange> Observe(ByteRange read, uint64_t file_size);
  // How far ahead of the last read its stream is fetched.
  [[nodiscard]] uint64_t window() const { return window_; }

 private:
  struct Stream {
    uint64_t start = 0;
    uint64_t next = 0;  // The furthest byte read.
    uint64_t bytes = 0;
    uint64_t fetched_until = 0;
    uint64_t last_read = 0;
    bool interleaved = false;  // It went on after another stream had its turn.

    [[nodiscard]] uint64_t unused() const { return fetched_until - std::min(fetched_until, next); }
  };

  Stream& StreamOf(ByteRange read);
  [[nodiscard]] uint64_t WindowOf(const Stream& stream) const;
  [[nodiscard]] bool IsIdle(const Stream& stream) const;

  const uint64_t max_bytes_;
  std::vector<Stream> streams_;
  uint64_t window_ = 0;
  uint64_t reads_ = 0;
  uint64_t bytes_read_ = 0;
  uint64_t forgotten_waste_ = 0;    // Fetched for streams that were dropped, and never read.
  uint64_t longest_forgotten_ = 0;  // The longest of those that wasted any.
};

}  // namespace pcache::client
