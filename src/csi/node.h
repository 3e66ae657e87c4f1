#pragma once

#include "csi/cluster.h"
#include "csi/node_mount.h"
#include "csi/pins.h"
#include "csi/records.h"
#include "csi/volume.h"

namespace pcache::csi {

// Gives pods parts of the node's mount. Thread-safe.
class Node {
 public:
  // The references must outlive it.
  Node(Cluster& cluster, const NodeMount& mount, const std::string& state);

  [[nodiscard]] Result<spec::Nothing> Publish(const spec::PublishRequest& request);
  // Needs neither the cluster nor the mount's daemon. The workers have what the pod wrote, and the
  // mount stays.
  [[nodiscard]] Result<spec::Nothing> Unpublish(const spec::UnpublishRequest& request);

 private:
  // Fills in the path, and says whether the volume may only be read.
  [[nodiscard]] Result<bool> Authorise(const spec::PublishRequest& request, const Volume& volume,
                                       spec::Publication& publication);
  [[nodiscard]] Pins::Paths PinnedPaths() const;

  Cluster& cluster_;
  const NodeMount& mount_;
  const Records published_;  // By target.
  Claims claims_;
  Pins pins_;
};

}  // namespace pcache::csi
