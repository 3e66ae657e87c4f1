#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/ids.h"
#include "placement/rendezvous.h"
#include "proto/cluster.pb.h"

namespace pcache::cluster {

// One version of who is in the cluster, and the placement that follows from it. Immutable.
class Map {
 public:
  explicit Map(pb::ClusterMap message);
  Map(const Map&) = delete;
  Map& operator=(const Map&) = delete;

  [[nodiscard]] const pb::ClusterMap& message() const { return message_; }

  // Null if there is none.
  [[nodiscard]] const pb::Worker* FindWorker(WorkerId id) const;
  [[nodiscard]] const pb::Link* FindLink(LinkId id) const;
  [[nodiscard]] const pb::Link* LinkOfLease(LeaseId lease) const;

  // How many workers must hold a written blob.
  [[nodiscard]] uint32_t CopiesOf(BlobId written) const;
  [[nodiscard]] uint32_t CopiesIn(const pb::Link& link) const;

  // The best `count` for a stripe, of the workers that are up and not draining.
  [[nodiscard]] std::vector<WorkerId> Rank(BlobId blob, uint32_t stripe, size_t count) const;

  // Up to `count` more of those to hold a dirty stripe beside `holders`, and none of `excluded`.
  [[nodiscard]] std::vector<WorkerId> ChooseHolders(BlobId blob, uint32_t stripe,
                                                    std::span<const WorkerId> holders,
                                                    std::span<const WorkerId> excluded,
                                                    size_t count) const;

  // The workers, up or not, that may be a written blob's head.
  [[nodiscard]] std::vector<WorkerId> HeadsOf(BlobId written) const;

  [[nodiscard]] size_t serving_workers() const { return serving_.size(); }

 private:
  const pb::ClusterMap message_;
  std::vector<placement::Candidate> serving_;
};

// For Worker.machine.
[[nodiscard]] std::string ThisMachine();

// As users see and type it.
[[nodiscard]] std::string FormatWorkerId(WorkerId id);

}  // namespace pcache::cluster
