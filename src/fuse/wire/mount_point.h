#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "base/result.h"
#include "base/unique_fd.h"

// The kernel's mount table: directly for root, and through fusermount3 for everyone else.
namespace pcache::fuse {

struct MountPoint {
  std::string directory;
  std::string device_name;
  bool read_only = false;
  bool allow_other = false;
};

// Returns the descriptor of the new connection, on which the kernel sends INIT.
[[nodiscard]] Result<UniqueFd> Attach(const MountPoint& point);

// Fails with kWouldBlock if it is busy, unless `lazy`.
[[nodiscard]] Status Detach(const std::string& directory, bool lazy);

// Which file system `directory` is in. It sends that file system no request.
[[nodiscard]] std::optional<dev_t> DeviceNumberAt(const std::string& directory);

// Only root may, and only where /sys is writable.
[[nodiscard]] Status SetKernelReadAhead(dev_t device, uint64_t bytes);

}  // namespace pcache::fuse
