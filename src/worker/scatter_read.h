#pragma once

#include <span>

#include "worker/drive.h"
#include "worker/page_cache.h"

namespace pcache::worker {

struct Scattered {
  DataFilePtr file;
  uint64_t file_bytes = 0;
  uint64_t offset = 0;
  ByteBuffer out;
};

// Reads many small ranges. Those that are not in memory go to the disk together: through io_uring,
// or on several threads where that is forbidden. As with Drive::Read, a hung disk holds no caller.
[[nodiscard]] Status ReadScattered(Drive& drive, PageCache& page_cache,
                                   std::span<const Scattered> ranges, Duration patience);

}  // namespace pcache::worker
