#pragma once

#include <string>

#include "jobs/datasets/fold/holdings.h"

namespace pcache::jobs::fold {

// Writes the manifest and the stamps of a tree whose files have their places. `holdings` is sealed.
[[nodiscard]] Result<Draft::Contents> Assemble(const std::string& scratch_directory,
                                               const SortedTable& inventory,
                                               const SortedTable& places, const Holdings& holdings);

}  // namespace pcache::jobs::fold
