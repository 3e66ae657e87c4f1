#pragma once

#include <vector>

#include "cli/command.h"

namespace pcache::cli {

// In the order that help lists them.
[[nodiscard]] std::vector<Command> AllCommands();

[[nodiscard]] Command MountCommand();
[[nodiscard]] Command UmountCommand();
[[nodiscard]] Command StatusCommand();
[[nodiscard]] Command PersistCommand();

}  // namespace pcache::cli
