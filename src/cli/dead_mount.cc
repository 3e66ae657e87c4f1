#include "cli/dead_mount.h"

#include <sys/statfs.h>

#include <cerrno>
#include <future>
#include <thread>

#include "cli/daemon/state_directory.h"
#include "fuse/mount.h"

namespace pcache::cli {

bool IsDeadMount(const connect::MountEntry& mount) {
  std::packaged_task<bool()> probe([directory = mount.directory] {
    // Unlike stat, statfs is never answered from the kernel's cache.
    struct statfs ignored{};
    return statfs(directory.c_str(), &ignored) != 0 && (errno == ENOTCONN || errno == ECONNABORTED);
  });
  std::future<bool> dead = probe.get_future();
  std::thread prober(std::move(probe));
  if (dead.wait_for(kTimeToDie) != std::future_status::ready) {
    prober.detach();
    return false;
  }
  prober.join();
  return dead.get();
}

Status ClearDeadMount(const connect::MountEntry& mount) {
  Status cleared = fuse::Unmount(mount.directory, /*lazy=*/true);
  if (!cleared) return Wrap(cleared.error(), "cannot clear the dead mount at " + mount.directory);
  return {};
}

}  // namespace pcache::cli
