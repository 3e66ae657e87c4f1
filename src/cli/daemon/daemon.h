#pragma once

#include <memory>

#include "cli/daemon/heritage.h"
#include "cli/daemon/plan.h"
#include "cli/daemon/process.h"

namespace pcache::cli {

// The process behind a one-node mount: a node, with the mount and the control socket as its doors.
// When it winds down, unless it was told to stop, it gives uploads a few seconds.
[[nodiscard]] Result<std::unique_ptr<Service>> StartOneNode(MountPlan plan, StateDirectory& state,
                                                            const Heritage& heritage);

}  // namespace pcache::cli
