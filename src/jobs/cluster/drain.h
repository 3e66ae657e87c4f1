#pragma once

#include "jobs/cluster/inventory.h"

namespace pcache::jobs {

// Gives all that each draining worker holds its full number of copies elsewhere, committed or not,
// and marks the worker drained once that is so. With too few other workers, that is when it has
// released everything. `inventory` was taken under `map`. Returns whether no drain is left.
[[nodiscard]] Result<bool> AdvanceDrains(cluster::View& view, cluster::FanOut& fan_out,
                                         const cluster::Map& map, const Inventory& inventory);

}  // namespace pcache::jobs
