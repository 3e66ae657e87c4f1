#include <sys/stat.h>

#include <filesystem>

#include "cli/commands/commands.h"
#include "cli/daemon/cluster_mount.h"
#include "cli/daemon/daemon.h"
#include "cli/daemon/plan.h"
#include "cli/daemon/process.h"
#include "cli/daemon/state_directory.h"
#include "cli/daemon/supervisor.h"
#include "cli/dead_mount.h"
#include "cli/output.h"
#include "connect/state_layout.h"

namespace pcache::cli {
namespace {

// Clears the dead FUSE mounts at `directory`, and returns whether this plan's own PCache is live
// there.
Result<bool> VacateMountPoint(const MountPlan& plan) {
  const std::string& directory = plan.directory;
  while (true) {
    const connect::MountTable table = PCACHE_TRY(connect::MountTable::Read());
    const connect::MountEntry& mount = table.Holding(directory);
    if (mount.directory != directory || !mount.type.starts_with("fuse")) return false;
    if (!IsDeadMount(mount)) {
      if (mount.state == plan.process.state) return true;
      if (mount.is_pcache()) {
        return Fail(Code::kExists,
                    "a PCache (pid {0}) is already mounted at {1}; run 'pcache umount {1}' first "
                    "or, to upgrade it, give its source and --state {2}",
                    connect::DaemonOf(mount.state).value_or(0), directory, mount.state);
      }
      return Fail(Code::kExists, "{} already has a mount ({}); unmount that or choose another",
                  directory, mount.type);
    }
    PCACHE_TRY(ClearDeadMount(mount));
  }
}

Status CheckMountPoint(const std::string& directory) {
  struct stat status{};
  if (stat(directory.c_str(), &status) != 0) {
    if (errno != ENOENT) return FailErrno(errno, "mount point " + directory);
    return Fail(Code::kNotFound, "mount point {} does not exist; create it with mkdir -p",
                directory);
  }
  if (!S_ISDIR(status.st_mode)) {
    return Fail(Code::kNotDirectory, "mount point {} is not a directory; give an empty directory",
                directory);
  }
  if (geteuid() != 0 && access(directory.c_str(), W_OK | X_OK) != 0) {
    return Fail(Code::kDenied, "you may not write in the mount point {}; choose one of your own",
                directory);
  }
  if (std::error_code error; !std::filesystem::is_empty(directory, error) && !error) {
    Warn("warning: {} is not empty; its files are hidden while it is mounted", directory);
  }
  return {};
}

Result<Succession> PrepareMountPoint(const MountPlan& plan) {
  if (plan.for_volumes) {
    csi::Holdings kept = csi::Reclaim(connect::KeeperSocketPath(plan.process.state));
    if (kept.connection) return Succession{.kept = std::move(kept)};
  }
  if (PCACHE_TRY(VacateMountPoint(plan))) return Succession{.upgrade = true};
  // A script could not do this, since it would hang on a mount that is being kept.
  if (plan.for_volumes) mkdir(plan.directory.c_str(), S_IRWXU);
  PCACHE_TRY(CheckMountPoint(plan.directory));
  return Succession();
}

Status RunMount(const Arguments& arguments) {
  const MountPlan plan = PCACHE_TRY(PlanMount(arguments, PCACHE_TRY(connect::MountTable::Read())));
  return RunSupervised(plan, PCACHE_TRY(PrepareMountPoint(plan)),
                       [&](StateDirectory& state, const Heritage& heritage) {
                         return plan.cluster ? StartClusterMount(plan, state, heritage)
                                             : StartOneNode(plan, state, heritage);
                       });
}

}  // namespace

Command MountCommand() {
  return {
      .name = "mount",
      .summary = "Mount an s3:// or az:// URL, a directory, or a cluster: pcache://HOST:PORT/PATH",
      .operands = "SOURCE DIR",
      .min_operands = 2,
      .max_operands = 2,
      .flags = MountFlags(),
      .run = RunMount};
}

}  // namespace pcache::cli
