#pragma once

#include "csi/cluster.h"
#include "csi/volume.h"

namespace pcache::csi {

// Makes a directory for each claim, with its capacity as a quota. Thread-safe.
class Controller {
 public:
  explicit Controller(Cluster& cluster) : cluster_(cluster) {}

  [[nodiscard]] Result<spec::CreateReply> Create(const spec::CreateRequest& request);
  // Only what Create made. Of any other volume, it deletes nothing and succeeds.
  [[nodiscard]] Result<spec::Nothing> Delete(const spec::DeleteRequest& request);
  [[nodiscard]] Result<spec::ExpandReply> Expand(const spec::ExpandRequest& request);
  [[nodiscard]] Result<spec::ValidateReply> Validate(const spec::ValidateRequest& request);

 private:
  Cluster& cluster_;
  Claims claims_;
};

}  // namespace pcache::csi
