#pragma once

#include "jobs/datasets/fold/holdings.h"
#include "jobs/datasets/fold/source.h"

namespace pcache::jobs::fold {

// Gives every regular file of `inventory` a place, storing those that `holdings` lacks: small ones
// in packs, in order, and large ones by themselves. Adds the places to `places` under the files'
// keys, and seals that.
[[nodiscard]] Status Stow(const DatasetContext& context, Source& source, Holdings& holdings,
                          const SortedTable& inventory, SortedTable& places);

}  // namespace pcache::jobs::fold
