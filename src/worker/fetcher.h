#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/periodic.h"
#include "base/thread_pool.h"
#include "worker/cache.h"
#include "worker/flight.h"

namespace pcache::worker {

// Brings bytes from the supplier into the cache, each block once however many ask. A reader's own
// request starts at once. Read-ahead, warming and guesses queue in that order of rank, and start as
// connections and room allow. Thread-safe.
class Fetcher {
 public:
  struct Wanted {
    SourcePtr source;
    ByteRange range;      // Within the object.
    uint64_t window = 0;  // As in FetchBlobsRequest.
  };

  Fetcher(Cache& cache, std::shared_ptr<Supplier> supplier, uint64_t memory_bytes);
  ~Fetcher();
  Fetcher(const Fetcher&) = delete;
  Fetcher& operator=(const Fetcher&) = delete;

  [[nodiscard]] bool CanFetch(BlobId id, const pb::Blob& blob);

  // Returns once the start of `range` has been through the cache, which may already have evicted
  // it. Fails with kNotCached if the cache cannot keep it, or waiting for it could deadlock.
  [[nodiscard]] Status Demand(const SourcePtr& source, ByteRange range);
  // Reads past the cache.
  [[nodiscard]] Status ReadDirect(const Source& source, uint64_t offset, ByteBuffer out);

  // Queues read-ahead or guesses, and returns how many of the leading ranges were taken.
  size_t Enqueue(std::span<const Wanted> ranges, Arrival arrival);
  // Returns once all of it is cached.
  [[nodiscard]] Status Warm(std::span<const Wanted> ranges);
  // Call when readers have made room for more read-ahead.
  void Resume();

  [[nodiscard]] uint64_t fetched_bytes() const { return supplier_->origin_bytes(); }

 private:
  using Lock = std::unique_lock<std::mutex>;
  using FlightPtr = std::shared_ptr<Flight>;

  // A queued range, which is cut into flights from its front.
  struct Stream {
    SourcePtr source;
    uint64_t next = 0;
    uint64_t end = 0;
    uint64_t request_bytes = 0;
    Instant active_at;
    std::shared_ptr<WarmJob> job;
  };
  using Queue = std::list<Stream>;
  struct Traffic {
    size_t flights = 0;
    size_t large_flights = 0;
  };
  enum class Step : uint8_t {
    kLaunched,
    kFinished,
    kNoRoom,     // In the cache.
    kBusy,       // No connection is free for a large blob.
    kSaturated,  // None is free at all.
  };

  // All of these need the mutex.
  void Push(Queue& queue, const Wanted& wanted, std::shared_ptr<WarmJob> job);
  [[nodiscard]] Result<bool> WarmOnce(Lock& lock, std::span<const Wanted> ranges);
  void Pump();
  void PumpQueue(Queue& queue, Arrival arrival);
  [[nodiscard]] Step Advance(Stream& stream, Arrival arrival);
  [[nodiscard]] uint64_t Promote(const Source& source, ByteRange range, Volume& volume);
  [[nodiscard]] ByteRange FirstUnclaimed(Volume& volume, const Source& source, ByteRange range);
  [[nodiscard]] FlightPtr FlightAt(BlobId id, uint64_t offset) const;
  [[nodiscard]] Traffic CurrentTraffic() const;
  [[nodiscard]] uint64_t BytesOnTheirWay(const Volume& volume) const;
  // The flight ends with the route's stretch, if `range` goes on.
  FlightPtr Launch(const SourcePtr& source, ByteRange range, Route route, Arrival arrival,
                   Volume& volume, const std::shared_ptr<WarmJob>& job);
  [[nodiscard]] Status Await(Lock& lock, Flight& flight, uint64_t offset);

  void Run(const FlightPtr& flight);

  Cache& cache_;
  const std::shared_ptr<Supplier> supplier_;
  const size_t max_flights_;
  std::atomic<bool> waiting_for_room_ = false;

  std::mutex mutex_;  // Guards what follows. Taken before a volume's, and never held over I/O.
  std::vector<FlightPtr> flights_;
  Queue read_ahead_;
  Queue warming_;
  Queue guesses_;
  bool stopping_ = false;

  ThreadPool threads_;
  Periodic ticker_;
};

}  // namespace pcache::worker
