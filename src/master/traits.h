#pragma once

#include <sys/stat.h>

#include <string_view>

#include "base/result.h"
#include "proto/inode.pb.h"

namespace pcache::master {

// PCache's own objects are under this name in the root of a link, which the namespace never shows.
inline constexpr std::string_view kOwnDirectory = ".pcache";

inline bool IsOwnKey(std::string_view key) { return key.substr(0, key.find('/')) == kOwnDirectory; }

inline bool IsDirectory(const pb::Inode& inode) { return S_ISDIR(inode.traits().mode()); }
inline bool IsFile(const pb::Inode& inode) { return S_ISREG(inode.traits().mode()); }
inline int64_t SizeOf(const pb::Inode& inode) {
  return static_cast<int64_t>(inode.content().size());
}
inline bool IsRoot(const pb::Inode& inode) { return inode.ino() == inode.link(); }

// What a plain object or prefix of this link looks like. `type` is S_IFREG or S_IFDIR.
[[nodiscard]] pb::Traits UsualTraits(const pb::Link& link, uint32_t type);

// Whether the origin says all of this without a sidecar.
[[nodiscard]] bool AreUsual(const pb::Link& link, const pb::Traits& traits);

// Whether some of them hold only for the bytes that the file has now.
[[nodiscard]] inline bool AreTiedToBytes(const pb::Traits& traits) {
  return traits.has_mtime() || traits.has_atime() || !traits.label().empty();
}

// Sets a mode, with its type bits, that a user asked for.
void ChooseMode(pb::Traits& traits, uint32_t mode);

// Whether this can be one component of a path.
[[nodiscard]] Status CheckName(std::string_view name);

}  // namespace pcache::master
