#pragma once

#include <memory>
#include <string>

#include "base/estate.h"
#include "client/client.h"

namespace pcache::fuse {

struct Options {
  std::string directory;  // Absolute, with no symbolic links.
  // Shown as the device in the mount table, where the type is fuse.pcache.
  std::string device_name;
  bool allow_other = false;
  bool read_only = false;  // Even if the client may write.
  bool passthrough = true;
  // Never reads the cache's files directly, with or without passthrough: that skips checksums.
  bool verify_always = false;
  uint64_t memory_bytes = 128 * kMiB;  // For request buffers and the nodes the kernel knows.

  // Keeps what a successor needs. If it is resuming, the mount is already there, on `connection`.
  Estate* estate = nullptr;
  int connection = -1;
};

struct Report {
  bool passthrough = false;
  std::string passthrough_obstacle;  // Why it is off.
  uint64_t requests = 0;
  uint64_t passthrough_opens = 0;
  uint64_t open_files = 0;
  uint64_t nodes = 0;
};

// A client served to the kernel. Destruction detaches the mount even if it is busy, interrupts the
// requests in progress and commits what open files have written. Thread-safe.
class Mount {
 public:
  virtual ~Mount() = default;

  // Whether the kernel has ended the connection, as it does after an unmount.
  [[nodiscard]] virtual bool ended() const = 0;
  [[nodiscard]] virtual Report report() const = 0;
  // Whoever keeps a copy of this descriptor keeps the mount waiting for a successor.
  [[nodiscard]] virtual int connection() const = 0;
  // Takes no more requests, for a process that is about to exit with no destruction.
  virtual void Abdicate() = 0;
};

// Returns once the mount works. Mounts directly as root, else through fusermount3.
// `client` and the estate must outlive the result. It settles the estate.
[[nodiscard]] Result<std::unique_ptr<Mount>> Start(const Options& options, client::Client& client);

// Unmounts from any process. Fails with kWouldBlock if it is busy, unless `lazy`.
[[nodiscard]] Status Unmount(const std::string& directory, bool lazy);

}  // namespace pcache::fuse
