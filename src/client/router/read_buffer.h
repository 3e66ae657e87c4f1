#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <optional>

#include "base/thread_pool.h"
#include "base/trace.h"
#include "cluster/peer_reader.h"

namespace pcache::client {

// Read-ahead into memory, for a client with no worker to read ahead into. Without it a sequential
// reader would draw on one worker at a time, and wait out every round trip. Thread-safe.
class ReadBuffer {
 public:
  // `peers` must outlive it.
  ReadBuffer(cluster::PeerReader& peers, uint64_t memory_bytes);

  // Returns at once. The range is fetched as readers make room.
  void Expect(const pb::Blob& blob, ByteRange range);

  // Fills `out` if all of it is here or on its way, and says whether the workers had to fetch any.
  // Nothing means that the caller must read it itself.
  [[nodiscard]] std::optional<bool> Take(BlobId id, uint64_t offset, ByteBuffer out);

 private:
  using Room = std::unique_ptr<std::byte[]>;
  struct Slice {
    ByteRange range;
    Room room;  // Constant once `done`.
    bool done = false;
    bool good = false;
    bool missed = false;
    uint64_t taken_bytes = 0;
    Instant touched_at;
    std::condition_variable arrived;
    Trace trace;
  };
  using SlicePtr = std::shared_ptr<Slice>;
  struct Stream {
    BlobId id;
    pb::Blob blob;
    uint64_t next = 0;
    uint64_t end = 0;
    Instant read_at;
  };

  // These need the mutex.
  [[nodiscard]] SlicePtr SliceAt(BlobId id, uint64_t offset) const;
  [[nodiscard]] std::vector<SlicePtr> SlicesOver(BlobId id, ByteRange range) const;
  void KeepFrom(BlobId id, uint64_t offset);
  void Pump();
  void Launch(const Stream& stream, ByteRange range);

  cluster::PeerReader& peers_;
  const size_t max_slices_;
  std::atomic<bool> used_ = false;

  std::mutex mutex_;  // Guards what follows, and the slices.
  std::list<Stream> streams_;
  std::map<std::pair<BlobId, uint64_t>, SlicePtr> slices_;  // By where they end.
  std::vector<Room> spare_rooms_;  // Fresh memory would fault on each page.
  Instant swept_at_;

  ThreadPool threads_;
};

}  // namespace pcache::client
