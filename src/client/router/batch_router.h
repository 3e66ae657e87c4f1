#pragma once

#include <set>
#include <span>
#include <vector>

#include "cluster/fan_out.h"
#include "cluster/peer_reader.h"
#include "proto/worker.pb.h"

namespace pcache::client {

// Reads a batch from the owners of its stripes, with one request to each. Thread-safe.
class BatchRouter {
 public:
  // The references must outlive it.
  BatchRouter(cluster::View& view, cluster::PeerReader& peers);

  // Follows ReadBlobsRequest. What a silent worker was asked for goes to those that rank next, and
  // kUnreachable means that none was left.
  [[nodiscard]] Result<pb::ReadBlobReply> Read(const pb::ReadBlobsRequest& request, ByteBuffer out);

 private:
  // Lies within one stripe.
  struct Part {
    uint32_t blob = 0;
    uint64_t offset = 0;
    ByteBuffer out;
  };
  struct Share {
    WorkerId worker = 0;
    std::vector<Part> parts;
    bool unanswered = false;
  };

  [[nodiscard]] Result<std::vector<Share>> Deal(const pb::ReadBlobsRequest& request,
                                                std::span<const Part> parts,
                                                const std::set<WorkerId>& silent) const;
  // Returns whether the worker had to fetch any of it.
  [[nodiscard]] Result<bool> Ask(const pb::ReadBlobsRequest& request, const Share& share);

  cluster::View& view_;
  cluster::PeerReader& peers_;
  cluster::FanOut fan_out_;
};

}  // namespace pcache::client
