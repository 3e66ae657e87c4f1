#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "origin/origin.h"
#include "rpc/dispatcher.h"

namespace pcache::worker {

class Disk;

struct Options {
  // One directory for each disk. One on tmpfs is a memory tier, which never holds the only copy.
  std::vector<std::string> cache_directories;
  // Over all the disks; 0 takes a share of their free space.
  uint64_t cache_bytes = 0;
  uint64_t memory_bytes = 256 * kMiB;
  // Lend no descriptors, so that every read is checked.
  bool verify_always = false;

  // The way to the files (worker/disk.h), which must outlive the worker. Null for the real one.
  Disk* disk = nullptr;
  // How long a read waits for an unreachable origin.
  Duration origin_patience = 60s;
  // How long an append waits for uploads to make room.
  Duration space_patience = 30s;
  // A disk that answers nothing for this long is set aside.
  Duration disk_patience = 15s;
  // How often free space is measured, and a disk that was set aside is tried again.
  Duration upkeep_interval = 1s;
  // A file that lies unused for this long is closed. By then its writes have been synced.
  Duration idle_file_limit = 1min;
  // Before each pass of the scrub.
  Duration scrub_pause = 5min;
  // In a cluster: how long a replica that demand brought here outlasts that demand.
  Duration replica_linger = 10s;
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
