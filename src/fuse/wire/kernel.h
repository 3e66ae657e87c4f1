#pragma once

#include <span>
#include <string_view>

#include "base/bytes.h"
#include "base/result.h"
#include "fuse/wire/protocol.h"

namespace pcache::fuse {

// As a range of pages: the whole file.
inline constexpr ByteRange kAllPages{};

// What the file system asks of the kernel, as opposed to what it answers. Thread-safe.
//
// Notifications wait for kernel locks that requests hold until they are answered, so a handler
// must never send one. They fail with kNotFound if the kernel does not have the node.
class Kernel {
 public:
  virtual ~Kernel() = default;

  [[nodiscard]] virtual Status ExpireAttributes(NodeId node) = 0;
  // Writes back what is dirty first, and also expires the attributes.
  [[nodiscard]] virtual Status DropPages(NodeId node, ByteRange range) = 0;
  // Expires the attributes, voids the replies that are on their way with others, and moves the end
  // of the file out to `size`. The kernel has no such way to move it in.
  [[nodiscard]] virtual Status Lengthen(NodeId node, uint64_t size) = 0;
  // Makes the next use of the name look it up. Needs Features::expire_entries.
  [[nodiscard]] virtual Status ExpireEntry(NodeId directory, std::string_view name) = 0;
  // Removes the name even if it is in use: a process that works in it loses its getcwd().
  [[nodiscard]] virtual Status DropEntry(NodeId directory, std::string_view name) = 0;
  // Forgets those of the nodes that nothing is using. Needs Features::prune.
  [[nodiscard]] virtual Status Prune(std::span<const NodeId> nodes) = 0;

  // Registers a file for passthrough. Handlers may call these two.
  [[nodiscard]] virtual Result<BackingId> OpenBacking(int fd) = 0;
  virtual void CloseBacking(BackingId backing) = 0;
};

}  // namespace pcache::fuse
