#pragma once

#include <string>

#include "base/result.h"
#include "fuse/wire/message.h"

namespace pcache::fuse {

// What this kernel and this daemon have agreed on.
struct Features {
  bool passthrough = false;
  bool map_direct_files = false;  // Shared mappings work on handles that use direct I/O.
  bool expire_entries = false;
  bool prune = false;
};

struct Handshake {
  InitOut reply;
  Features features;
};

// Answers INIT. Fails with kUnsupported if the kernel is too old.
[[nodiscard]] Result<Handshake> Negotiate(const Request& init, bool want_passthrough);

}  // namespace pcache::fuse
