#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "dataset/entries.h"

// For writing archives: each member is a header, its bytes and their padding, and after the last
// come kEndBytes of zeros. The same members always give the same bytes (docs/formats/dataset.md).
namespace pcache::tar {

inline constexpr uint64_t kRecordBytes = 512;
inline constexpr uint64_t kEndBytes = 2 * kRecordBytes;

// One ustar record, after a PAX header if ustar cannot hold the member. The mode says whether it is
// a regular file, a directory or a symbolic link. `path` is relative, and has no final slash.
[[nodiscard]] std::string HeaderOf(std::string_view path, const dataset::Traits& traits,
                                   uint64_t size, std::string_view link_target = {});

// How many zeros follow a member of this size.
[[nodiscard]] constexpr uint64_t PaddingAfter(uint64_t size) {
  return RoundUp(size, kRecordBytes) - size;
}

}  // namespace pcache::tar
