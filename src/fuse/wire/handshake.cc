#include "fuse/wire/handshake.h"

#include <unistd.h>

#include <algorithm>
#include <cstddef>

namespace pcache::fuse {
namespace {

// Left out on purpose: the writeback cache, which rules out passthrough and lets the kernel
// overrule a file's size; and AUTO_INVAL_DATA, which would drop pages after our own writes.
constexpr uint64_t kWantedFlags =
    FUSE_ASYNC_READ | FUSE_POSIX_LOCKS | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES | FUSE_FLOCK_LOCKS |
    FUSE_DO_READDIRPLUS | FUSE_ASYNC_DIO | FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES |
    FUSE_CACHE_SYMLINKS | FUSE_HANDLE_KILLPRIV_V2 | FUSE_INIT_EXT | kInitDirectIoAllowMmap;

// Read-ahead, write-back and RELEASE share this many places, so cold reads must not fill them.
constexpr uint16_t kMaxBackgroundRequests = 128;

// Lets the cache be on overlayfs, as it is in a container with no volume.
constexpr uint32_t kBackingStackDepth = 2;

}  // namespace

Result<Handshake> Negotiate(const Request& init, bool want_passthrough) {
  if (init.header().opcode != FUSE_INIT || init.rest().size() < offsetof(fuse_init_in, flags2)) {
    return Fail(Code::kInvalid, "the kernel did not begin with INIT");
  }
  fuse_init_in in{};  // Older kernels send only the start of it.
  std::memcpy(&in, init.rest().data(), std::min(sizeof(in), init.rest().size()));
  if (in.major != FUSE_KERNEL_VERSION || in.minor < kOldestProtocolMinor) {
    return Fail(Code::kUnsupported, "this kernel speaks FUSE {}.{}; use Linux 4.20 or later",
                in.major, in.minor);
  }

  uint64_t offered = in.flags;
  if ((offered & FUSE_INIT_EXT) != 0) offered |= uint64_t{in.flags2} << 32;
  const uint64_t agreed = offered & (kWantedFlags | (want_passthrough ? kInitPassthrough : 0));
  const Features features{
      .passthrough = (agreed & kInitPassthrough) != 0,
      .map_direct_files = (agreed & kInitDirectIoAllowMmap) != 0,
      .expire_entries = (offered & kInitHasExpireOnly) != 0,
      .prune = in.minor >= kPruneProtocolMinor,
  };
  const InitOut reply{
      .major = FUSE_KERNEL_VERSION,
      .minor = kProtocolMinor,
      .max_readahead = in.max_readahead,
      .flags = static_cast<uint32_t>(agreed),
      .max_background = kMaxBackgroundRequests,
      .congestion_threshold = kMaxBackgroundRequests * 3 / 4,
      .max_write = kMaxTransferBytes,
      .time_gran = 1,
      .max_pages = static_cast<uint16_t>(kMaxTransferBytes / getpagesize()),
      .flags2 = static_cast<uint32_t>(agreed >> 32),
      .max_stack_depth = features.passthrough ? kBackingStackDepth : 0,
  };
  return Handshake{.reply = reply, .features = features};
}

}  // namespace pcache::fuse
