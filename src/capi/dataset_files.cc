#include "capi/dataset_files.h"

#include <unistd.h>

#include "dataset/resolve.h"

namespace pcache::capi {
namespace {

std::unexpected<Error> DeniedBy(std::string_view path, const dataset::Traits& traits) {
  return Fail(Code::kDenied, "permission denied: '{}' has mode {:o} and belongs to {}:{}",
              path.empty() ? "." : path, traits.mode & ALLPERMS, traits.uid, traits.gid);
}

}  // namespace

DatasetFiles::DatasetFiles(const dataset::Manifest& manifest, Caller caller)
    : manifest_(manifest),
      caller_(std::move(caller)),
      has_links_(manifest.symlink_count() > 0),
      unrestricted_(manifest.is_public() || caller_.is_root()),
      known_listable_(unrestricted_ ? 0 : manifest.directory_count()) {}

Result<dataset::FileIndex> DatasetFiles::Walk(std::string_view path, bool follow) const {
  const auto entry = PCACHE_TRY(dataset::Resolve(
      manifest_, path, follow ? dataset::LastLink::kFollow : dataset::LastLink::kKeep));
  if (!entry) return Fail(Code::kCrossLink, "'{}' leads outside the dataset", path);
  if (entry->is_directory) return Fail(Code::kIsDirectory, "'{}' is a directory", path);
  PCACHE_TRY(CheckVisible(entry->index));
  return entry->index;
}

Result<dataset::FileIndex> DatasetFiles::Find(std::string_view path) const {
  return Walk(path, /*follow=*/false);
}

Result<DatasetFiles::Regular> DatasetFiles::Follow(dataset::FileIndex file) const {
  if (!unrestricted_) PCACHE_TRY(CheckVisible(file));
  const dataset::Location location = PCACHE_TRY(manifest_.Locate(file));
  if (location.size > 0 || !has_links_ ||
      !S_ISLNK(PCACHE_TRY(manifest_.GetFile(file)).traits.mode)) {
    return Regular{file, location};
  }
  const dataset::FileIndex target =
      PCACHE_TRY(Walk(PCACHE_TRY(manifest_.PathOf(file)), /*follow=*/true));
  return Regular{target, PCACHE_TRY(manifest_.Locate(target))};
}

Status DatasetFiles::CheckListable(dataset::DirectoryIndex directory) const {
  if (unrestricted_) return {};
  for (dataset::DirectoryIndex at = directory; !known_listable_.at(at);) {
    const dataset::Directory above = PCACHE_TRY(manifest_.GetDirectory(at));
    if (!caller_.May(R_OK | X_OK, above.traits.mode, above.traits.uid, above.traits.gid)) {
      return DeniedBy(above.path, above.traits);
    }
    if (at == dataset::kTopDirectory) break;
    if (above.parent >= at) return Fail(Code::kCorrupt, "the manifest's directories are damaged");
    at = above.parent;
  }
  known_listable_[directory] = true;
  return {};
}

Status DatasetFiles::CheckVisible(dataset::FileIndex file) const {
  return unrestricted_ ? Status() : CheckListable(PCACHE_TRY(manifest_.DirectoryOf(file)));
}

Status DatasetFiles::CheckReadable(dataset::FileIndex file) const {
  if (unrestricted_) return {};
  const dataset::Traits traits = PCACHE_TRY(manifest_.GetFile(file)).traits;
  if (caller_.May(R_OK, traits.mode, traits.uid, traits.gid)) return CheckVisible(file);
  return DeniedBy(PCACHE_TRY(manifest_.PathOf(file)), traits);
}

}  // namespace pcache::capi
