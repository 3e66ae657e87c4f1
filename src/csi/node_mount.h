#pragma once

#include <string>

#include "base/unique_fd.h"
#include "connect/mount_table.h"

namespace pcache::csi {

// The node's one mount of the whole cluster, of which each volume is a bind mount.
class NodeMount {
 public:
  explicit NodeMount(std::string directory) : directory_(std::move(directory)) {}

  [[nodiscard]] const std::string& directory() const { return directory_; }
  // From the mount table alone. Fails with kUnavailable if it is not there.
  [[nodiscard]] Result<connect::MountEntry> Find(const connect::MountTable& table) const;
  // An O_PATH descriptor of a directory in it, reached through no link. It waits for a paused
  // mount.
  [[nodiscard]] Result<UniqueFd> OpenDirectory(const std::string& path) const;

 private:
  const std::string directory_;
};

// Makes `target` if it is missing. The mount has its flags before it spreads to other namespaces.
[[nodiscard]] Status Bind(int directory, const std::string& target, bool read_only, bool no_exec);
// Removes `target` too. It makes no request of any mount, and so never waits.
[[nodiscard]] Status Unbind(const std::string& target);
[[nodiscard]] bool IsBound(const connect::MountTable& table, const std::string& target);

}  // namespace pcache::csi
