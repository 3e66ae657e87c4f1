#pragma once

#include <memory>
#include <string>
#include <vector>

#include "origin/origin.h"
#include "rpc/dispatcher.h"

namespace pcache::worker {

struct Options {
  // One directory for each disk. One on tmpfs is a memory tier, which never holds the only copy.
  std::vector<std::string> cache_directories;
  // Over all the disks; 0 takes a share of their free space.
  uint64_t cache_bytes = 0;
  uint64_t memory_bytes = 256 * kMiB;
  // Lend no descriptors, so that every read is checked.
  bool verify_always = false;
};

// Keeps blobs on this node's disks and fetches the missing ones. Stops when destroyed.
class Worker {
 public:
  virtual ~Worker() = default;
};

// Recovers the cache and registers the methods of rpc/worker_methods.h.
[[nodiscard]] Result<std::unique_ptr<Worker>> Start(const Options& options,
                                                    origin::Resolver origins,
                                                    rpc::Dispatcher& dispatcher);

}  // namespace pcache::worker
