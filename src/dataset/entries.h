#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"

// What a manifest is made of.
namespace pcache::dataset {

using FileIndex = uint64_t;
using DirectoryIndex = uint64_t;
using ObjectIndex = uint32_t;

inline constexpr DirectoryIndex kTopDirectory = 0;
// A file has a hash for each piece of this size, so that part of it can be checked.
inline constexpr uint64_t kPieceBytes = kMiB;
// Of a directory's path, a link's target, and an object's key or version.
inline constexpr size_t kMaxTextBytes = 4095;

struct Traits {
  uint32_t mode = 0;  // With the type bits.
  uint32_t uid = 0;
  uint32_t gid = 0;
  int64_t mtime_seconds = 0;

  bool operator==(const Traits&) const = default;
};

// An object in the origin that holds files' bytes.
struct Object {
  enum class Kind : uint8_t {
    kPack,     // A tar archive that PCache wrote.
    kCopy,     // Exactly one large file.
    kForeign,  // Someone else's tar archive, indexed where it lies. Never deleted.
  };

  Kind kind = Kind::kPack;
  std::string key;  // As the link's origin takes it.
  std::string version;
  uint64_t size = 0;

  bool operator==(const Object&) const = default;
};

// Where a regular file's bytes are. An empty file has no object.
struct Location {
  ObjectIndex object = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
  uint64_t hash = 0;  // See HashOfFile.

  bool operator==(const Location&) const = default;
};

// A regular file or a symbolic link.
struct File {
  std::string name;
  Traits traits;
  Location location;
  std::string link_target;
};

[[nodiscard]] uint64_t HashOfPiece(ByteView piece);
// Both copy a piece and return the hash of the copy, even if the original changes meanwhile. The
// second bypasses the processor's caches, which is faster when the copy would not stay in them.
[[nodiscard]] uint64_t CopyPiece(ByteView piece, std::byte* out);
[[nodiscard]] uint64_t StreamPiece(ByteView piece, std::byte* out);
// From the hashes of its pieces. For a file of one piece, or an empty one, it is HashOfPiece.
[[nodiscard]] uint64_t HashOfFile(std::span<const uint64_t> pieces);

}  // namespace pcache::dataset
