#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/result.h"

namespace pcache::rpc {

// A server's memory for the payloads of calls in progress. Buffers are reused, because fresh pages
// cost more than the bytes that cross them, and are not cleared. Thread-safe.
class PayloadPool {
  struct GiveBack {
    PayloadPool* pool;
    size_t capacity;
    void operator()(std::byte* bytes) const;
  };

 public:
  using Buffer = std::unique_ptr<std::byte, GiveBack>;

  // One buffer can always be had, even if it is larger than `budget_bytes`.
  explicit PayloadPool(size_t budget_bytes) : budget_(budget_bytes) {}
  ~PayloadPool();

  // At least `size` bytes at the start of a page. Callers wait their turn, and fail with
  // kUnavailable if it does not come within `limit`.
  [[nodiscard]] Result<Buffer> Take(size_t size, Duration limit);

  // Returns the buffers that have lain unused for a while to the system.
  void Trim();

  [[nodiscard]] bool holds_memory();

 private:
  struct Spare {
    ByteBuffer bytes;
    Instant since;
  };

  void DropOldestSpare();

  const size_t budget_;
  std::mutex mutex_;  // Guards everything below.
  size_t lent_bytes_ = 0;
  size_t spare_bytes_ = 0;
  std::deque<Spare> spares_;                    // Oldest first.
  std::list<std::condition_variable> waiting_;  // In order of arrival.
};

}  // namespace pcache::rpc
