#pragma once

#include <pcache/pcache.h>

#include <memory>
#include <mutex>
#include <span>

#include "base/thread_pool.h"
#include "client/file.h"

namespace pcache::capi {

// Reads a File into a caller's buffers: straight from the cache's own file if the worker will lend
// it, and otherwise by requests in parallel. Either way it sees what File::Read would. Thread-safe.
class RangeReader {
 public:
  // Both must outlive it.
  RangeReader(client::File& file, ThreadPool& helpers) : file_(file), helpers_(helpers) {}

  // Sets each range's count. Nothing writes to a buffer after this has returned, even if it failed.
  [[nodiscard]] Status Read(std::span<pcache_range> ranges);

 private:
  // Null unless it has exactly the bytes that `now` describes.
  [[nodiscard]] std::shared_ptr<client::Descriptor> Lent(const client::Attributes& now);

  client::File& file_;
  ThreadPool& helpers_;

  std::mutex mutex_;  // Guards the rest. Never held during a call.
  std::shared_ptr<client::Descriptor> lent_;
  uint64_t lent_version_ = 0;
  Instant next_asking_;
};

}  // namespace pcache::capi
