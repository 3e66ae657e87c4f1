#pragma once

#include "jobs/datasets/fold/source.h"

namespace pcache::jobs::fold {

// Compares two inventories, from before and after the files got their `places`, and blames each
// node that changed, appeared or vanished. A new time alone is no change.
[[nodiscard]] Status Recheck(Source& source, const SortedTable& before, const SortedTable& after,
                             const SortedTable& places);

}  // namespace pcache::jobs::fold
