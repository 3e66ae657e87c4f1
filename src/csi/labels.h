#pragma once

#include <memory>
#include <string>

#include "csi/cluster.h"

namespace pcache::csi {

// For as long as the result lives, gives the node the label dataset.pcache.io/NAME=vN while its
// worker has all of that version. It reaches Kubernetes as any pod does, and fails outside one.
[[nodiscard]] Result<std::shared_ptr<void>> LabelNode(Cluster& cluster, const std::string& node);

}  // namespace pcache::csi
