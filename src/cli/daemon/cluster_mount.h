#pragma once

#include <memory>

#include "cli/daemon/heritage.h"
#include "cli/daemon/plan.h"
#include "cli/daemon/process.h"

namespace pcache::cli {

// The process behind a mount of a cluster. It is only a client, and keeps nothing but its log. It
// ends its mount when the cluster shuts down.
[[nodiscard]] Result<std::unique_ptr<Service>> StartClusterMount(MountPlan plan,
                                                                 StateDirectory& state,
                                                                 const Heritage& heritage);

}  // namespace pcache::cli
