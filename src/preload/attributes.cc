#include "preload/attributes.h"

#include <sys/sysmacros.h>

#include <cstring>

namespace pcache::preload {
namespace {

constexpr uint64_t kSectorBytes = 512;

}  // namespace

void Attributes::Fill(struct stat& status) const {
  std::memset(&status, 0, sizeof(status));
  status.st_dev = id.device;
  status.st_ino = id.inode;
  status.st_mode = traits.mode;
  status.st_nlink = 1;
  status.st_uid = traits.uid;
  status.st_gid = traits.gid;
  status.st_size = size;
  status.st_blksize = block_bytes;
  status.st_blocks = RoundUp(size, kSectorBytes) / kSectorBytes;
  status.st_atime = status.st_mtime = status.st_ctime = traits.mtime_seconds;
}

void Attributes::Fill(struct statx& status) const {
  std::memset(&status, 0, sizeof(status));
  status.stx_mask = STATX_BASIC_STATS;
  status.stx_dev_major = major(id.device);
  status.stx_dev_minor = minor(id.device);
  status.stx_ino = id.inode;
  status.stx_mode = traits.mode;
  status.stx_nlink = 1;
  status.stx_uid = traits.uid;
  status.stx_gid = traits.gid;
  status.stx_size = size;
  status.stx_blksize = block_bytes;
  status.stx_blocks = RoundUp(size, kSectorBytes) / kSectorBytes;
  status.stx_atime = status.stx_mtime = status.stx_ctime = {.tv_sec = traits.mtime_seconds};
}

}  // namespace pcache::preload
