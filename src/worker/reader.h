#pragma once

#include <atomic>
#include <optional>

#include "proto/worker.pb.h"
#include "worker/cache.h"
#include "worker/fetcher.h"

namespace pcache::worker {

// The read path: the cache if it has the bytes, else the supplier through the cache, else the
// supplier alone. Thread-safe.
class Reader {
 public:
  Reader(Cache& cache, Fetcher& fetcher, Duration origin_patience)
      : cache_(cache), fetcher_(fetcher), origin_patience_(origin_patience) {}

  // Follows ReadBlobRequest. Returns whether anything was missing from the cache.
  [[nodiscard]] Result<bool> Read(BlobId id, const pb::ReadBlobRequest& request, ByteBuffer out);

  // As Read, but only from the cache, and with no trace in the counts unless it has all of it.
  [[nodiscard]] Status ReadIfCached(BlobId id, uint64_t offset, ByteBuffer out, Use use);
  // As ReadIfCached, but with no copy. Nothing unless Cache::FindExcerpt has it all in one file.
  [[nodiscard]] std::optional<rpc::Excerpt> FindExcerpt(BlobId id, ByteRange range, Use use);
  // As Cache::ReadUnchecked.
  void ReadUnchecked(std::span<Volume::Wanted> all);
  // For a read that went past this reader.
  void CountMiss(uint64_t bytes) { miss_bytes_ += bytes; }

  [[nodiscard]] uint64_t hit_bytes() const { return hit_bytes_; }
  [[nodiscard]] uint64_t miss_bytes() const { return miss_bytes_; }

 private:
  // Returns how many leading bytes the cache had.
  [[nodiscard]] Result<size_t> ReadCached(BlobId id, uint64_t offset, ByteBuffer out, Use& use);
  [[nodiscard]] std::optional<rpc::Excerpt> JoinExcerpts(BlobId id, ByteRange range, Use use);
  [[nodiscard]] Status ReadMissing(const SourcePtr& source, uint64_t offset, ByteBuffer out,
                                   Use use);

  Cache& cache_;
  Fetcher& fetcher_;
  const Duration origin_patience_;
  std::atomic<uint64_t> hit_bytes_ = 0;
  std::atomic<uint64_t> miss_bytes_ = 0;
};

[[nodiscard]] Use UseOf(const pb::ReadBlobRequest& request);
[[nodiscard]] Source SourceOf(BlobId id, const pb::Blob& blob, pb::Reach reach);

}  // namespace pcache::worker
