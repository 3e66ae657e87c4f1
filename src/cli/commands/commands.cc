#include "cli/commands/commands.h"

namespace pcache::cli {

std::vector<Command> AllCommands() {
  return {MountCommand(), UmountCommand(), StatusCommand(), PersistCommand()};
}

}  // namespace pcache::cli
