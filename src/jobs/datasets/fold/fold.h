#pragma once

#include "jobs/datasets/context.h"

namespace pcache::jobs {

// Makes the next version of a dataset from the directory at the job's path, which is only read.
//
// It lists the source, stores what is new, lists the source again, and publishes only if nothing
// differs. Whatever grows with the number of files is in scratch files. A run that is cut short
// leaves notes in the origin, by which the next passes over what is stored.
[[nodiscard]] Status Fold(const DatasetContext& context);

}  // namespace pcache::jobs
