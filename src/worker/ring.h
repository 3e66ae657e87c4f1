#pragma once

#include <span>

#include "base/bytes.h"
#include "base/result.h"

namespace pcache::worker {

struct RingRead {
  int fd = -1;
  uint64_t offset = 0;
  ByteBuffer out;
  int64_t result = 0;  // A count, or a negated errno.
};

// Hands the reads to the kernel together, through this thread's io_uring, and waits for them all.
// Fails with kUnsupported, having begun none, where io_uring is missing or forbidden.
[[nodiscard]] Status ReadThroughRing(std::span<RingRead> reads);

}  // namespace pcache::worker
