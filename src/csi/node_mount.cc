#include "csi/node_mount.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace pcache::csi {

Result<connect::MountEntry> NodeMount::Find(const connect::MountTable& table) const {
  if (IsBound(table, directory_)) return table.Holding(directory_);
  return Fail(Code::kUnavailable, "nothing is mounted at {} yet; see this node's 'pcache mount'",
              directory_);
}

Result<UniqueFd> NodeMount::OpenDirectory(const std::string& path) const {
  PCACHE_TRY(Find(PCACHE_TRY(connect::MountTable::Read())));
  const UniqueFd root(open(directory_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!root) return FailErrno(errno, directory_);
  // The kernel's own checks, since a pod may be swapping a directory for a link at this moment.
  open_how how{.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
               .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
  UniqueFd directory(
      static_cast<int>(syscall(SYS_openat2, root.get(), ("." + path).c_str(), &how, sizeof(how))));
  if (directory) return directory;
  if (errno == ELOOP)
    return Fail(Code::kInvalid, "{} goes through a symbolic link, which a volume may not", path);
  return FailErrno(errno, path);
}

Status Bind(int directory, const std::string& target, bool read_only, bool no_exec) {
  const UniqueFd copy(
      open_tree(directory, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
  mount_attr flags{
      .attr_set = (read_only ? MOUNT_ATTR_RDONLY : 0U) | (no_exec ? MOUNT_ATTR_NOEXEC : 0U),
      .propagation = MS_PRIVATE};
  if (!copy || mount_setattr(copy.get(), "", AT_EMPTY_PATH, &flags, sizeof(flags)) != 0) {
    return FailErrno(errno, "cannot bind the volume, which needs Linux 5.12 and CAP_SYS_ADMIN");
  }
  if (mkdir(target.c_str(), S_IRWXU) != 0 && errno != EEXIST)
    return FailErrno(errno, "cannot make " + target);
  if (move_mount(copy.get(), "", AT_FDCWD, target.c_str(), MOVE_MOUNT_F_EMPTY_PATH) != 0)
    return FailErrno(errno, "cannot mount at " + target);
  return {};
}

Status Unbind(const std::string& target) {
  while (IsBound(PCACHE_TRY(connect::MountTable::Read()), target)) {
    if (umount2(target.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW) != 0)
      return FailErrno(errno, "cannot unmount " + target);
  }
  return rmdir(target.c_str()) == 0 || errno == ENOENT
             ? Status()
             : FailErrno(errno, "cannot remove " + target);
}

bool IsBound(const connect::MountTable& table, const std::string& target) {
  const connect::MountEntry& mount = table.Holding(target);
  return mount.directory == target && mount.is_pcache();
}

}  // namespace pcache::csi
