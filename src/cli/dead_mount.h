#pragma once

#include "base/result.h"
#include "connect/mount_table.h"

namespace pcache::cli {

// Whether the process that served a FUSE mount is gone. One that does not answer within a moment
// counts as alive, and leaves a thread waiting on it: do not fork after that.
[[nodiscard]] bool IsDeadMount(const connect::MountEntry& mount);

[[nodiscard]] Status ClearDeadMount(const connect::MountEntry& mount);

}  // namespace pcache::cli
