#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>

#include "base/trace.h"
#include "worker/supplier.h"
#include "worker/volume.h"

namespace pcache::worker {

// What a flight gathers before it writes: the network delivers a few kilobytes at a time.
inline constexpr uint64_t kLandingBytes = 512 * kKiB;

// Shared by all the ranges of one request to warm. Guarded by the fetcher's mutex.
struct WarmJob {
  size_t outstanding = 0;         // Queued ranges, and flights.
  bool relied_on_others = false;  // It met flights that were not its own.
  Status outcome;
  std::condition_variable changed;
};

// One request to the supplier, whose bytes go into a volume as they come.
struct Flight {
  SourcePtr source;
  ByteRange range;  // Whole blocks, or all of a small blob.
  Arrival arrival = Arrival::kDemand;
  Route route;
  Volume* volume = nullptr;
  std::shared_ptr<WarmJob> job;

  // The nearest offset that a reader is waiting to see landed.
  std::atomic<uint64_t> awaited = UINT64_MAX;

  Trace trace;  // For the readers that wait.

  // Guarded by the fetcher's mutex.
  uint64_t landed = 0;  // The bytes before this offset have been through the cache.
  bool done = false;
  Status outcome;  // kNotCached if it was delivered but the volume could not keep it.
  std::condition_variable changed;
};

// Makes the request, and calls `landed` with each offset up to which the volume has the bytes.
[[nodiscard]] Status Fly(Flight& flight, Supplier& supplier,
                         const std::function<void(uint64_t offset)>& landed);

}  // namespace pcache::worker
