#pragma once

#include <optional>

#include "preload/attributes.h"
#include "preload/kernel.h"

// The sealed memfd that stands in for a file of a dataset. Its name says which file, so it can be
// recognized after dup, exec or a trip through a socket, and nobody has to watch for its close.
namespace pcache::preload {

struct Label {
  Attributes attributes;
  ShortText path;  // Absolute, and through no symbolic link.
};

// Takes the lowest free number, as open does, and honours O_CLOEXEC and O_NONBLOCK. Fails, without
// a signal, if `content` is a mapping that cannot be read; or if the label is too long.
[[nodiscard]] Descriptor MakeMemoryFile(const Label& label, ByteView content, int open_flags);

// False for nearly every other descriptor, in one system call that waits for no file system.
[[nodiscard]] bool IsSealed(int fd);
// Nothing, for any other descriptor.
[[nodiscard]] std::optional<Label> LabelOf(int fd);
// The same for a caller who has the kernel's stat of it. Much faster for the one that this thread
// made last.
[[nodiscard]] std::optional<Attributes> AttributesOf(int fd, const FileId& id, uint64_t size);

}  // namespace pcache::preload
