#pragma once

#include "cli/command.h"
#include "connect/mount_table.h"
#include "connect/target.h"

namespace pcache::cli {

// `pcache status` for a cluster. It shows whatever answers, and fails if no master does.
[[nodiscard]] Status ShowClusterStatus(const Arguments& arguments, connect::MountTable table,
                                       const connect::Target& target);

}  // namespace pcache::cli
