#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "dataset/entries.h"

namespace pcache::tar {

// One entry of an archive, and where its bytes are.
struct Member {
  enum class Type : uint8_t { kFile, kDirectory, kSymlink, kHardLink };

  Type type = Type::kFile;
  // With no ".", no empty name and no slash at either end. Empty for the archive's top, "./".
  std::string path;
  dataset::Traits traits;  // A hard link has the type bits of a regular file.
  // These are for a regular file only. The offset is of its bytes, and is 0 if it has none.
  uint64_t offset = 0;
  uint64_t size = 0;
  std::vector<uint64_t> pieces;  // A hash for each, and so none if it is empty.
  // A symbolic link's as it stands; a hard link's is another member's `path`.
  std::string link_target;

  bool operator==(const Member&) const = default;
};

}  // namespace pcache::tar
