#pragma once

#include <functional>

#include "cluster/fan_out.h"
#include "rpc/channel.h"
#include "worker/reader.h"

namespace pcache::worker {

// Serves kReadBlobs: what is cached on the caller's thread, and the rest in parallel. Thread-safe.
class BatchReader {
 public:
  // Is asked once before a batch waits for anything, and may refuse that.
  using MayWait = std::function<Status()>;

  // `reader` must outlive it.
  explicit BatchReader(Reader& reader);

  [[nodiscard]] Result<pb::ReadBlobReply> Read(const pb::ReadBlobsRequest& request,
                                               rpc::Payload& payload, const MayWait& may_wait = {});

 private:
  Reader& reader_;
  cluster::FanOut fan_out_;
};

}  // namespace pcache::worker
