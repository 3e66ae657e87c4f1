#pragma once

#include <functional>

#include "jobs/cluster/inventory.h"

namespace pcache::jobs {

// Whether a file may have unpersisted bytes in the blob.
using NeedTest = std::function<bool(BlobId)>;

// Gives all that each draining worker holds its full number of copies elsewhere, committed or not,
// and marks the worker drained once that is so. With too few other workers, that waits until no
// file needs any of it. `inventory` was taken under `map`. Returns whether no drain is left.
[[nodiscard]] Result<bool> AdvanceDrains(cluster::View& view, cluster::FanOut& fan_out,
                                         const cluster::Map& map, const Inventory& inventory,
                                         const NeedTest& is_needed);

}  // namespace pcache::jobs
