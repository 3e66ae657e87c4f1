#pragma once

#include "cli/daemon/plan.h"

namespace pcache::cli {

// Runs a daemon, with the limits, signals and log that it needs. In the foreground this returns
// when the daemon has stopped. Otherwise it forks, so no thread may have started yet, and returns
// once the mount works or has been refused.
[[nodiscard]] Status RunDaemon(const MountPlan& plan);

}  // namespace pcache::cli
