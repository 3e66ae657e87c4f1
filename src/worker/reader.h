#pragma once

#include <atomic>

#include "proto/worker.pb.h"
#include "worker/cache.h"
#include "worker/fetcher.h"

namespace pcache::worker {

// The read path: the cache if it has the bytes, else the origin through the cache, else the origin
// alone. Thread-safe.
class Reader {
 public:
  Reader(Cache& cache, Fetcher& fetcher, Duration origin_patience)
      : cache_(cache), fetcher_(fetcher), origin_patience_(origin_patience) {}

  // Follows ReadBlobRequest. Returns whether anything was missing from the cache.
  [[nodiscard]] Result<bool> Read(BlobId id, const pb::ReadBlobRequest& request, ByteBuffer out);

  [[nodiscard]] uint64_t hit_bytes() const { return hit_bytes_; }
  [[nodiscard]] uint64_t miss_bytes() const { return miss_bytes_; }

 private:
  // Returns how many leading bytes the cache had.
  [[nodiscard]] Result<size_t> ReadCached(BlobId id, uint64_t offset, ByteBuffer out, Use& use);
  [[nodiscard]] Status ReadMissing(const SourcePtr& source, uint64_t offset, ByteBuffer out,
                                   Use use);

  Cache& cache_;
  Fetcher& fetcher_;
  const Duration origin_patience_;
  std::atomic<uint64_t> hit_bytes_ = 0;
  std::atomic<uint64_t> miss_bytes_ = 0;
};

[[nodiscard]] SourcePtr SourceOf(BlobId id, const pb::Blob& blob);

}  // namespace pcache::worker
