#pragma once

#include "jobs/datasets/context.h"

namespace pcache::jobs {

// Does a job of any kind that works on datasets. The job fails if this does, or if the tally has a
// failure.
[[nodiscard]] Status PerformOnDataset(const DatasetContext& context);

}  // namespace pcache::jobs
