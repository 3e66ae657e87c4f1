#pragma once

#include <vector>

#include "base/extent_map.h"

namespace pcache::client {

// The ranges to write again, each as one extent, to get rid of about a quarter of a file's extents
// at the least cost. Empty if they are all too far apart.
[[nodiscard]] std::vector<ByteRange> PlanCompaction(const ExtentMap& extents);

}  // namespace pcache::client
