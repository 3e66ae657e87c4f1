#pragma once

#include <functional>
#include <memory>

#include "cli/daemon/heritage.h"
#include "cli/daemon/plan.h"
#include "cli/daemon/process.h"
#include "csi/keeper.h"

namespace pcache::cli {

// The heritage and the state directory outlive the result.
using StartMount =
    std::function<Result<std::unique_ptr<Service>>(StateDirectory&, const Heritage&)>;

// Where a supervisor gets the kernel's connection and the estate. With neither, it mounts anew.
struct Succession {
  bool upgrade = false;  // From the supervisor of the mount that is there.
  csi::Holdings kept;    // These, which the CSI driver kept when the last one ended.
};

// Launches a mount's daemon under a supervisor: a process of one thread that keeps those two, and
// forks another daemon when one dies. No thread may be running yet.
[[nodiscard]] Status RunSupervised(const MountPlan& plan, Succession succession,
                                   const StartMount& start);

}  // namespace pcache::cli
