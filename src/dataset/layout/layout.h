#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "base/limits.h"
#include "dataset/entries.h"

// What the reader and the writer of manifests agree on. docs/formats/dataset.md has every byte.
namespace pcache::dataset::layout {

static_assert(std::endian::native == std::endian::little, "numbers are copied as they are stored");

inline constexpr std::string_view kMagic = "PCMANIF\n";  // At both ends.
inline constexpr uint32_t kFormat = 1;

inline constexpr uint64_t kPageBytes = 4096;      // Each has a checksum.
inline constexpr uint64_t kRowsPerBlock = 256;    // Of a table of numbers.
inline constexpr uint64_t kStringsPerGroup = 16;  // Of a table of strings.
inline constexpr size_t kDigestBytes = 32;

// In the order in which they are stored. A table of strings takes two: its text, then its index.
enum Section : uint8_t {
  kObjects,
  kObjectKeys,
  kObjectVersions = kObjectKeys + 2,
  kDirectories = kObjectVersions + 2,
  kDirectoryTraits,
  kDirectoryPaths,
  kLocations = kDirectoryPaths + 2,
  kFileTraits,
  kFileNames,
  kLinkTargets = kFileNames + 2,
  kPieces = kLinkTargets + 2,
  kSectionCount,
};

inline constexpr uint64_t kPublicFlag = 1;

struct Header {
  std::array<char, kMagic.size()> magic = {};
  uint32_t format = kFormat;
  uint32_t format_complement = ~kFormat;  // Tells damage from a later format.
  uint64_t body_bytes = 0;                // The header and the sections.
  uint64_t flags = 0;
  uint64_t objects = 0;
  uint64_t directories = 0;
  uint64_t files = 0;
  uint64_t symlinks = 0;
  uint64_t pieces = 0;
  uint64_t total_bytes = 0;
  std::array<char, kDigestBytes> digest = {};
  std::array<uint64_t, kSectionCount> section_bytes = {};
};
static_assert(sizeof(Header) == 240);

// The rows of the tables of numbers. Each member is a column.

struct NumberRow {
  uint64_t value;
};

struct ObjectRow {
  uint64_t kind;
  uint64_t size;
};

struct DirectoryRow {
  uint64_t parent;
  uint64_t descendants;  // The directories beneath it, which are numbered straight after it.
  uint64_t subdirectories;
  uint64_t first_file;
  uint64_t files;
};

struct LocationRow {
  uint64_t object;
  uint64_t offset;
  uint64_t size;
  uint64_t hash;
  uint64_t pieces_before;  // Where its hashes are in kPieces, if it has more than one.
};

struct TraitsRow {
  uint64_t mode;
  uint64_t uid;
  uint64_t gid;
  uint64_t mtime_seconds;
  uint64_t links_before;  // Where its target is in kLinkTargets, if it has one.
};

template <typename Row>
inline constexpr size_t kColumns = sizeof(Row) / sizeof(uint64_t);

// The first byte of a string that is told by how it differs from the one before.
inline constexpr uint8_t kPrefixMask = 0x3f;  // All ones: the prefix's length follows instead.
inline constexpr uint8_t kNewLength = 0x40;
inline constexpr uint8_t kNewSuffix = 0x80;

constexpr uint64_t CountOfParts(uint64_t total, uint64_t part) {
  return (total / part) + (total % part != 0 ? 1 : 0);
}

template <typename T>
[[nodiscard]] T Load(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

template <typename T>
[[nodiscard]] std::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

[[nodiscard]] inline bool IsUsableName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameBytes && name != "." && name != ".." &&
         !name.contains('/') && !name.contains('\0');
}

[[nodiscard]] inline bool IsUsableTarget(std::string_view target) {
  return !target.empty() && target.size() <= kMaxTextBytes && !target.contains('\0');
}

// A directory's path is stored with NUL for each slash, so that byte order is depth-first order.
[[nodiscard]] inline std::string StoredPath(std::string_view path) {
  std::string stored(path);
  std::ranges::replace(stored, '/', '\0');
  return stored;
}

}  // namespace pcache::dataset::layout
