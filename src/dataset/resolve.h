#pragma once

#include <optional>
#include <string_view>

#include "base/result.h"
#include "dataset/manifest.h"

namespace pcache::dataset {

enum class LastLink : uint8_t { kFollow, kKeep };

// Walks `path` from the directory `from` as the kernel would, with ".", "..", repeated slashes and
// symbolic links. Gives nothing if the way leads out of the dataset: by an absolute path or link,
// or by ".." at the top. Checks no permission. Fails with kNotFound, kNotDirectory, kNameTooLong or
// kLoop as the kernel would.
[[nodiscard]] Result<std::optional<Entry>> Resolve(const Manifest& manifest, std::string_view path,
                                                   LastLink last = LastLink::kFollow,
                                                   DirectoryIndex from = kTopDirectory);

}  // namespace pcache::dataset
