#pragma once

#include <mutex>

#include "base/lru_cache.h"
#include "cluster/fan_out.h"
#include "cluster/hedger.h"

namespace pcache::cluster {

// Finds bytes that some worker may have, without making any fetch them. Thread-safe.
class Search {
 public:
  // Never asks `self`. The references must outlive it.
  Search(View& view, WorkerId self, Hedger& hedger, FanOut& fan_out);

  // For a read within one stripe. These fail with kNotCached if nobody they ask has it.
  [[nodiscard]] Result<pb::ReadBlobReply> AskLikely(pb::ReadBlobRequest request, ByteBuffer out);
  // Fails with kUnreachable instead if someone could not say, or else with kCorrupt if a copy is
  // damaged.
  [[nodiscard]] Result<pb::ReadBlobReply> AskEveryone(pb::ReadBlobRequest request, ByteBuffer out);

 private:
  [[nodiscard]] Result<pb::ReadBlobReply> Canvass(const Map& map,
                                                  const pb::ReadBlobRequest& request,
                                                  ByteBuffer out);
  // Those of `workers` that say they have it. Notes in `trouble` why some did not say.
  [[nodiscard]] Result<std::vector<WorkerId>> Poll(std::span<const WorkerId> workers,
                                                   const pb::Blob& blob, ByteRange range,
                                                   Error& trouble);

  View& view_;
  const WorkerId self_;
  Hedger& hedger_;
  FanOut& fan_out_;
  const uint64_t salt_;
  std::mutex mutex_;
  // Where a blob last turned up, if that was an unlikely place. Guarded by mutex_.
  LruCache<BlobId, WorkerId> found_on_;
};

}  // namespace pcache::cluster
