#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace pcache::connect {

struct MountEntry {
  std::string directory;
  std::string root;  // What of the file system is seen there: "/" unless it is a bind mount.
  std::string type;
  std::string state;  // The state directory of a PCache; empty for any other file system.

  [[nodiscard]] bool is_pcache() const { return !state.empty(); }
  [[nodiscard]] bool is_network() const;
};

// The device that a PCache shows in the mount table. It leads commands to the daemon.
[[nodiscard]] std::string DeviceName(std::string_view state);

// The kernel's mounts at one moment. Nothing here touches a PCache mount, so a hung or dead one
// cannot block it.
class MountTable {
 public:
  [[nodiscard]] static Result<MountTable> Read();
  // From the text of /proc/self/mountinfo.
  explicit MountTable(std::string_view mountinfo);

  // The absolute form of `path`, which need not exist, with symbolic links followed until it enters
  // a PCache. A final link is followed only if `follow`.
  [[nodiscard]] Result<std::string> Resolve(std::string_view path, bool follow = true) const;

  // The visible mount that holds a resolved path. Outside of every mount, as in a chroot, a blank.
  [[nodiscard]] const MountEntry& Holding(std::string_view path) const;

  // Oldest first.
  [[nodiscard]] const std::vector<MountEntry>& entries() const { return entries_; }

  // One mount for each PCache, the whole one where there are bind mounts too.
  [[nodiscard]] std::vector<MountEntry> PCaches() const;

 private:
  std::vector<MountEntry> entries_;
};

}  // namespace pcache::connect
