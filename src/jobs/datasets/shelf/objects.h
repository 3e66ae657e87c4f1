#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "jobs/datasets/shelf.h"

// Moving whole objects to and from an origin.
namespace pcache::jobs {

// Every page of one level, without its marker.
[[nodiscard]] Result<origin::ListPage> ListLevel(origin::Origin& origin, const std::string& prefix);

// Fills `out` from `offset` of that version, or fails with kStale.
[[nodiscard]] Status ReadInto(origin::Origin& origin, std::string_view key,
                              std::string_view version, uint64_t offset, ByteBuffer out);
[[nodiscard]] Result<std::string> ReadWhole(origin::Origin& origin, const origin::Object& object);
[[nodiscard]] Result<std::unique_ptr<Download>> DownloadObject(
    origin::Origin& origin, const origin::Object& object, const std::string& scratch_directory);

[[nodiscard]] Result<origin::Object> PutText(origin::Origin& origin, std::string key,
                                             std::string_view text, origin::Precondition replaces);
// Of `bytes`, which must outlive it.
[[nodiscard]] origin::Upload UploadOf(ByteView bytes);

// The whole of a local file, which must not change.
[[nodiscard]] Result<std::unique_ptr<Download>> MapWhole(const UniqueFd& file);
[[nodiscard]] Result<LoadedManifest> OpenManifest(std::unique_ptr<Download> download);
[[nodiscard]] Status ForEachObject(const dataset::Manifest& manifest,
                                   const std::function<Status(const dataset::Object&)>& visit);

// With the key, version and size.
[[nodiscard]] pb::Blob BlobOf(const dataset::Object& object);

}  // namespace pcache::jobs
