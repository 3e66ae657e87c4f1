#pragma once

#include "cli/command.h"
#include "cli/mount_table.h"
#include "cli/target.h"

namespace pcache::cli {

// `pcache status` for a cluster. It shows whatever answers, and fails if no master does.
[[nodiscard]] Status ShowClusterStatus(const Arguments& arguments, MountTable table,
                                       const Target& target);

}  // namespace pcache::cli
