#pragma once

#include <linux/fuse.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/bytes.h"
#include "base/clock.h"

// The kernel's protocol. Whatever is newer than Debian 12's <linux/fuse.h> is spelled out here,
// under names that cannot collide with a later header's.
namespace pcache::fuse {

// The kernel's name for an inode. Unlike an Ino it belongs to one connection, and is never reused.
using NodeId = uint64_t;
using HandleId = uint64_t;
using BackingId = int32_t;

inline constexpr NodeId kRootNode = FUSE_ROOT_ID;

inline constexpr uint32_t kProtocolMinor = 40;
inline constexpr uint32_t kOldestProtocolMinor = 28;  // Linux 4.20, which allows large requests.
inline constexpr uint32_t kPruneProtocolMinor = 45;   // Linux 6.18.

// The most data in one READ or WRITE.
inline constexpr uint32_t kMaxTransferBytes = kMiB;

inline constexpr uint64_t kInitHasExpireOnly = 1ULL << 35;
inline constexpr uint64_t kInitDirectIoAllowMmap = 1ULL << 36;
inline constexpr uint64_t kInitPassthrough = 1ULL << 37;

inline constexpr uint32_t kOpenPassthrough = 1U << 7;
inline constexpr uint32_t kEntryExpireOnly = 1U << 0;
inline constexpr int32_t kNotifyPrune = 9;

struct InitOut {
  uint32_t major = 0;
  uint32_t minor = 0;
  uint32_t max_readahead = 0;
  uint32_t flags = 0;
  uint16_t max_background = 0;
  uint16_t congestion_threshold = 0;
  uint32_t max_write = 0;
  uint32_t time_gran = 0;
  uint16_t max_pages = 0;
  uint16_t map_alignment = 0;
  uint32_t flags2 = 0;
  uint32_t max_stack_depth = 0;
  std::array<uint32_t, 6> unused{};
};
static_assert(sizeof(InitOut) == sizeof(fuse_init_out));

struct OpenOut {
  HandleId handle = 0;
  uint32_t flags = 0;
  BackingId backing = 0;
};
static_assert(sizeof(OpenOut) == sizeof(fuse_open_out));

// fuse_setxattr_in as it is sent without FUSE_SETXATTR_EXT.
struct SetXattrIn {
  uint32_t size = 0;
  uint32_t flags = 0;
};

// fuse_dirent without the name that follows it.
struct DirentHeader {
  uint64_t ino = 0;
  uint64_t next_offset = 0;
  uint32_t name_bytes = 0;
  uint32_t type = 0;
};

struct InvalidateEntryOut {
  NodeId parent = 0;
  uint32_t name_bytes = 0;
  uint32_t flags = 0;
};

struct PruneOut {
  uint32_t count = 0;
  uint32_t padding = 0;
  uint64_t spare = 0;
};

struct BackingMap {
  int32_t fd = -1;
  uint32_t flags = 0;
  uint64_t padding = 0;
};

inline constexpr uint64_t kIoctlBackingOpen = _IOW(FUSE_DEV_IOC_MAGIC, 1, BackingMap);
inline constexpr uint64_t kIoctlBackingClose = _IOW(FUSE_DEV_IOC_MAGIC, 2, uint32_t);

// How long the kernel may cache something.
struct Timeout {
  explicit Timeout(Duration duration)
      : seconds(std::max(duration, Duration()) / 1s),
        nanoseconds((std::max(duration, Duration()) % 1s).count()) {}

  uint64_t seconds;
  uint32_t nanoseconds;
};

template <typename T>
[[nodiscard]] ByteView BytesOf(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

}  // namespace pcache::fuse
