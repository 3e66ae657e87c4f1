#include "cli/commands/commands.h"

namespace pcache::cli {

std::vector<Command> AllCommands() {
  return {
      MountCommand(),    UmountCommand(),   StatusCommand(),    WarmCommand(),
      EvictCommand(),    PinCommand(),      UnpinCommand(),     PersistCommand(),
      RefreshCommand(),  LsCommand(),       StatCommand(),      DuCommand(),
      CatCommand(),      CpCommand(),       MvCommand(),        RmCommand(),
      JobLsCommand(),    JobWaitCommand(),  JobCancelCommand(), PolicySetCommand(),
      PolicyLsCommand(), PolicyRmCommand(), BenchCommand(),
  };
}

}  // namespace pcache::cli
