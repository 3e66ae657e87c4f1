#include "cli/commands/commands.h"

#include <algorithm>

#include "cli/connection.h"

namespace pcache::cli {

std::vector<Command> AllCommands() {
  std::vector<Command> commands = {
      MountCommand(),
      UmountCommand(),
      StatusCommand(),
      WarmCommand(),
      EvictCommand(),
      PinCommand(),
      UnpinCommand(),
      PersistCommand(),
      RefreshCommand(),
      LsCommand(),
      StatCommand(),
      DuCommand(),
      CatCommand(),
      CpCommand(),
      MvCommand(),
      RmCommand(),
      SyncCommand(),
      DatasetCreateCommand(),
      DatasetImportCommand(),
      DatasetLsCommand(),
      DatasetLogCommand(),
      DatasetDiffCommand(),
      DatasetTagCommand(),
      DatasetVerifyCommand(),
      DatasetRmCommand(),
      RunCommand(),
      CheckpointLsCommand(),
      CheckpointLatestCommand(),
      CheckpointKeepCommand(),
      SubscribeCommand(),
      JobLsCommand(),
      JobWaitCommand(),
      JobCancelCommand(),
      PolicySetCommand(),
      PolicyLsCommand(),
      PolicyRmCommand(),
      QuotaSetCommand(),
      QuotaLsCommand(),
      QuotaRmCommand(),
      TrashLsCommand(),
      TrashRestoreCommand(),
      TrashEmptyCommand(),
      MetaCheckCommand(),
      MetaBackupCommand(),
      MetaRestoreCommand(),
      TopCommand(),
      TraceCommand(),
      AnalyzeCommand(),
      DoctorCommand(),
      BenchCommand(),
      ServeCommand(),
      GatewayCommand(),
      CsiCommand(),
      LinkAddCommand(),
      LinkSetCommand(),
      LinkLsCommand(),
      LinkRmCommand(),
      KeyAddCommand(),
      KeyLsCommand(),
      KeyRmCommand(),
      WorkerLsCommand(),
      WorkerDrainCommand(),
      MasterResignCommand(),
      ShutdownCommand(),
      CompletionCommand(),
      ManualCommand(),
  };
  for (Command& command : commands) {
    if (std::ranges::count(command.flags, kClusterFlag.help, &Flag::help) == 0) continue;
    for (const Flag& flag : CredentialFlags()) command.flags.push_back(flag);
  }
  return commands;
}

}  // namespace pcache::cli
