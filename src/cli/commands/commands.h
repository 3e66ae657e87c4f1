#pragma once

#include <vector>

#include "cli/command.h"

namespace pcache::cli {

// In the order that help lists them.
[[nodiscard]] std::vector<Command> AllCommands();

[[nodiscard]] Command MountCommand();
[[nodiscard]] Command UmountCommand();
[[nodiscard]] Command StatusCommand();

[[nodiscard]] Command ServeCommand();
[[nodiscard]] Command GatewayCommand();
[[nodiscard]] Command MasterResignCommand();
[[nodiscard]] Command ShutdownCommand();
[[nodiscard]] Command CsiCommand();
[[nodiscard]] Command CompletionCommand();
[[nodiscard]] Command ManualCommand();
[[nodiscard]] Command LinkAddCommand();
[[nodiscard]] Command LinkSetCommand();
[[nodiscard]] Command LinkLsCommand();
[[nodiscard]] Command LinkRmCommand();
[[nodiscard]] Command KeyAddCommand();
[[nodiscard]] Command KeyLsCommand();
[[nodiscard]] Command KeyRmCommand();
[[nodiscard]] Command WorkerLsCommand();
[[nodiscard]] Command WorkerDrainCommand();

[[nodiscard]] Command WarmCommand();
[[nodiscard]] Command EvictCommand();
[[nodiscard]] Command PinCommand();
[[nodiscard]] Command UnpinCommand();
[[nodiscard]] Command PersistCommand();
[[nodiscard]] Command RefreshCommand();

[[nodiscard]] Command LsCommand();
[[nodiscard]] Command StatCommand();
[[nodiscard]] Command DuCommand();
[[nodiscard]] Command CatCommand();
[[nodiscard]] Command CpCommand();
[[nodiscard]] Command MvCommand();
[[nodiscard]] Command RmCommand();
[[nodiscard]] Command SyncCommand();

[[nodiscard]] Command JobLsCommand();
[[nodiscard]] Command JobWaitCommand();
[[nodiscard]] Command JobCancelCommand();

[[nodiscard]] Command PolicySetCommand();
[[nodiscard]] Command PolicyLsCommand();
[[nodiscard]] Command PolicyRmCommand();
[[nodiscard]] Command QuotaSetCommand();
[[nodiscard]] Command QuotaLsCommand();
[[nodiscard]] Command QuotaRmCommand();
[[nodiscard]] Command TrashLsCommand();
[[nodiscard]] Command TrashRestoreCommand();
[[nodiscard]] Command TrashEmptyCommand();
[[nodiscard]] Command MetaCheckCommand();
[[nodiscard]] Command MetaBackupCommand();
[[nodiscard]] Command MetaRestoreCommand();

[[nodiscard]] Command TopCommand();
[[nodiscard]] Command TraceCommand();
[[nodiscard]] Command AnalyzeCommand();
[[nodiscard]] Command DoctorCommand();

[[nodiscard]] Command DatasetCreateCommand();
[[nodiscard]] Command DatasetImportCommand();
[[nodiscard]] Command DatasetLsCommand();
[[nodiscard]] Command DatasetLogCommand();
[[nodiscard]] Command DatasetDiffCommand();
[[nodiscard]] Command DatasetTagCommand();
[[nodiscard]] Command DatasetVerifyCommand();
[[nodiscard]] Command DatasetRmCommand();
[[nodiscard]] Command RunCommand();

[[nodiscard]] Command CheckpointLsCommand();
[[nodiscard]] Command CheckpointLatestCommand();
[[nodiscard]] Command CheckpointKeepCommand();
[[nodiscard]] Command SubscribeCommand();

[[nodiscard]] Command BenchCommand();

}  // namespace pcache::cli
