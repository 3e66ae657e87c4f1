#pragma once

#include <mutex>
#include <span>

#include "client/router/write_router.h"
#include "cluster/fan_out.h"
#include "proto/worker.pb.h"

namespace pcache::client {

// Says what the cluster has, as far as the workers that answer know. Thread-safe.
class Census {
 public:
  // Registers kStatBlobs and kWorkerStatus. The references must outlive it.
  Census(cluster::View& view, WorkerId home, WriteRouter& writes, rpc::Dispatcher& dispatcher);

 private:
  struct Question {
    pb::StatBlobsRequest::Range range;
    std::vector<WorkerId> workers;
  };
  struct Answer {
    uint64_t most_bytes = 0;
    uint64_t most_sound_bytes = 0;  // Of the copies that are not damaged.
    bool pinned = false;
    bool damaged = false;
    uint32_t used_at = 0;
    std::vector<WorkerId> holders;
  };

  // A byte counts once, however many workers have it.
  Result<pb::StatBlobsReply> Stat(const pb::StatBlobsRequest& request);
  // Never fails. The capacity is exact; the rest is up to a second old and, in a large cluster,
  // scaled up from a sample.
  Result<pb::WorkerStatus> Describe(const pb::Empty& request);

  [[nodiscard]] std::vector<WorkerId> WhomToAsk(const cluster::Map& map, BlobId id,
                                                ByteRange range) const;
  [[nodiscard]] Result<std::vector<Answer>> Ask(std::span<const Question> questions);
  [[nodiscard]] pb::WorkerStatus Sample(const cluster::Map& map);

  cluster::View& view_;
  const WorkerId home_;
  WriteRouter& writes_;
  cluster::FanOut fan_out_;

  std::mutex mutex_;  // Guards the two below, and is held while a sample is taken.
  pb::WorkerStatus sample_;
  Instant sampled_at_;
};

}  // namespace pcache::client
