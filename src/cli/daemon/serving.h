#pragma once

#include <memory>

#include "cli/daemon/process.h"
#include "cli/daemon/serve_plan.h"

namespace pcache::cli {

// A server as `pcache serve` runs it: with its secret and cache directories settled from the state
// directory, and a socket that tells this user's commands how to reach the cluster.
[[nodiscard]] Result<std::unique_ptr<Service>> StartServing(ServePlan plan, StateDirectory& state);

}  // namespace pcache::cli
