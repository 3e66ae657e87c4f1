#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/ids.h"
#include "base/result.h"

// How datasets, their versions and their objects are named.
namespace pcache::dataset {

// In the root of a mount: NAME/vN is a version, and NAME/latest and NAME/TAG are symbolic links.
inline constexpr std::string_view kDirectoryName = ".datasets";
// In that directory: .packs/NAME/vN has a version's manifest and, by their indexes, its objects.
inline constexpr std::string_view kPacksDirectoryName = ".packs";
// In a version's top, where it is not listed: the same, for those who see only that version.
inline constexpr std::string_view kOwnPacksName = ".pcache.packs";
// From `pcache run` to its library: the directories, between colons, at which a version is mounted.
inline constexpr const char* kVersionMountsVariable = "PCACHE_VERSION_MOUNTS";
inline constexpr std::string_view kManifestFileName = "manifest";
// An attribute of the files there: "1" if this node has all of one, and otherwise "0".
inline constexpr std::string_view kLocalAttribute = "user.pcache.local";

inline constexpr std::string_view kLatest = "latest";
inline constexpr size_t kMaxDatasetNameBytes = 100;

// Both fail with kInvalid, and say what is allowed.
[[nodiscard]] Status CheckName(std::string_view name);
[[nodiscard]] Status CheckTag(std::string_view tag);

// 3 for "v3".
[[nodiscard]] std::optional<uint64_t> ParseVersionName(std::string_view text);

struct Reference {
  std::string name;
  std::string version;  // "v3", "latest" or a tag; empty if none was given.
};
// From "NAME" or "NAME@VERSION". Fails with kInvalid.
[[nodiscard]] Result<Reference> ParseReference(std::string_view text);

// The size is part of it because a key states the size that it is granted.
[[nodiscard]] BlobId BlobIdOf(LinkId link, std::string_view key, std::string_view version,
                              uint64_t size);

}  // namespace pcache::dataset
