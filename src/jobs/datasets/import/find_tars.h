#pragma once

#include <span>
#include <string>
#include <vector>

#include "dataset/entries.h"
#include "jobs/datasets/context.h"

namespace pcache::jobs {

struct FoundTars {
  std::vector<std::string> paths;  // In order. Empty only after a failure.
  // For the dataset's top directory: it lets in only those who may read every archive.
  dataset::Traits top;
};

// The files among `paths`, and those with the name of a tar archive in the directories, at
// any depth. Waits for what has been written there to reach the origin. A path that cannot be used
// goes into the tally.
[[nodiscard]] Result<FoundTars> FindTars(const DatasetContext& context,
                                         std::span<const std::string> paths);

}  // namespace pcache::jobs
