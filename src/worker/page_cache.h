#pragma once

#include <atomic>
#include <mutex>

#include "base/clock.h"
#include "worker/disk.h"

namespace pcache::worker {

// Decides which files may come from the disks into the kernel's page cache. The others are read
// past it, since pages that are gone before their next use only displace the job's own.
// One for each worker. Thread-safe.
//
// A file is admitted if there is free memory for it; or if it is being read again, and so little
// came from the disks since the last time that it would still have been in memory.
class PageCache {
 public:
  // Of one file. Guarded by the mutex here.
  struct History {
    Instant admitted_until;
    uint64_t pass_began = 0;  // As a count of all that was read past the page cache.
    uint64_t pass_bytes = 0;
  };

  explicit PageCache(Disk& disk) : disk_(disk) {}

  // For a file that is wanted, and is not in memory.
  [[nodiscard]] bool Admits(History& history, uint64_t file_bytes);
  void NoteBypass(History& history, uint64_t bytes);

  // For WorkerStatus.
  std::atomic<uint64_t> direct_bytes = 0;
  std::atomic<uint64_t> ring_bytes = 0;

 private:
  void Remeasure(Instant now);

  Disk& disk_;
  std::mutex mutex_;  // Guards the rest.
  Memory memory_;
  Instant measured_at_;
  // What may still be admitted in this term. Free memory does not show a file until it is read.
  uint64_t allowance_ = 0;
  Instant term_end_;
  uint64_t bypassed_bytes_ = 0;
};

}  // namespace pcache::worker
