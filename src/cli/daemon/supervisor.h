#pragma once

#include <functional>
#include <memory>

#include "cli/daemon/heritage.h"
#include "cli/daemon/plan.h"
#include "cli/daemon/process.h"

namespace pcache::cli {

// The heritage and the state directory outlive the result.
using StartMount =
    std::function<Result<std::unique_ptr<Service>>(StateDirectory&, const Heritage&)>;

// Launches a mount's daemon under a supervisor: a process of one thread that keeps the kernel's
// connection and the estate, and forks another daemon when one dies. With `upgrade` it takes those
// from the supervisor of the mount that is there. No thread may be running yet.
[[nodiscard]] Status RunSupervised(const MountPlan& plan, bool upgrade, const StartMount& start);

}  // namespace pcache::cli
