#pragma once

#include <sys/stat.h>

#include <cstdint>

#include "dataset/entries.h"
#include "preload/kernel.h"

namespace pcache::preload {

// All that differs between what a mount says of one dataset's file and of another.
struct Attributes {
  FileId id;
  dataset::Traits traits;
  uint64_t size = 0;
  uint32_t block_bytes = 0;

  void Fill(struct stat& status) const;
  // With the basic fields only.
  void Fill(struct statx& status) const;
};

}  // namespace pcache::preload
