#pragma once

#include "master/listing/cursor.h"
#include "master/tree.h"

namespace pcache::master {

// Whether the origin has caught up with the directory as a whole: its path and its sidecar.
[[nodiscard]] Result<bool> IsDirectorySettled(Tree& tree, const pb::Inode& directory);

// Lets the listing `generation` speak for the rows that were settled in `before` and have not
// changed.
[[nodiscard]] Status RetireRows(Tree& before, const pb::Inode& directory, uint64_t generation);

}  // namespace pcache::master
