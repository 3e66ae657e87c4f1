#include "dataset/diff.h"

#include <optional>

#include "dataset/manifest_writer.h"

namespace pcache::dataset {
namespace {

using VisitDifference = std::function<Status(const Difference&)>;

Result<std::optional<Directory>> DirectoryAt(const Manifest& manifest, DirectoryIndex index) {
  if (index == manifest.directory_count()) return std::nullopt;
  return PCACHE_TRY(manifest.GetDirectory(index));
}

// The files of one directory, in turn. One that is not there has none.
class FileWalk {
 public:
  FileWalk(const Manifest& manifest, const Directory* directory)
      : manifest_(manifest),
        next_(directory != nullptr ? directory->first_file : 0),
        end_(directory != nullptr ? next_ + directory->file_count : 0) {}

  Result<std::optional<File>> Next() {
    if (next_ == end_) return std::nullopt;
    return PCACHE_TRY(manifest_.GetFile(next_++));
  }

 private:
  const Manifest& manifest_;
  FileIndex next_;
  FileIndex end_;
};

// Either may be null.
template <typename T>
std::optional<Difference::Kind> KindOfDifference(const T* before, const T* after) {
  if (before == nullptr) return Difference::Kind::kAdded;
  if (after == nullptr) return Difference::Kind::kRemoved;
  if constexpr (std::is_same_v<T, File>) {
    if (before->location.size != after->location.size ||
        before->location.hash != after->location.hash ||
        before->link_target != after->link_target) {
      return Difference::Kind::kChanged;
    }
  }
  if (before->traits != after->traits) return Difference::Kind::kTraitsChanged;
  return std::nullopt;
}

Status DiffFiles(const std::string& directory, FileWalk before, FileWalk after,
                 const VisitDifference& visit) {
  std::optional<File> left = PCACHE_TRY(before.Next());
  std::optional<File> right = PCACHE_TRY(after.Next());
  while (left || right) {
    const File* was = left && (!right || left->name <= right->name) ? &*left : nullptr;
    const File* is = right && (!left || right->name <= left->name) ? &*right : nullptr;
    if (const auto kind = KindOfDifference(was, is)) {
      const std::string& name = (was != nullptr ? was : is)->name;
      PCACHE_TRY(visit({.kind = *kind,
                        .path = directory.empty() ? name : fmt::format("{}/{}", directory, name),
                        .old_size = was != nullptr ? was->location.size : 0,
                        .new_size = is != nullptr ? is->location.size : 0}));
    }
    if (was != nullptr) left = PCACHE_TRY(before.Next());
    if (is != nullptr) right = PCACHE_TRY(after.Next());
  }
  return {};
}

}  // namespace

Status Diff(const Manifest& before, const Manifest& after, const VisitDifference& visit) {
  for (DirectoryIndex in_before = 0, in_after = 0;;) {
    const std::optional<Directory> left = PCACHE_TRY(DirectoryAt(before, in_before));
    const std::optional<Directory> right = PCACHE_TRY(DirectoryAt(after, in_after));
    if (!left && !right) return {};
    const Directory* was =
        left && !(right && DirectoryPrecedes(right->path, left->path)) ? &*left : nullptr;
    const Directory* is =
        right && !(left && DirectoryPrecedes(left->path, right->path)) ? &*right : nullptr;
    const std::string& path = (was != nullptr ? was : is)->path;
    if (const auto kind = KindOfDifference(was, is)) {
      PCACHE_TRY(visit({.kind = *kind, .path = path, .is_directory = true}));
    }
    PCACHE_TRY(DiffFiles(path, {before, was}, {after, is}, visit));
    if (was != nullptr) ++in_before;
    if (is != nullptr) ++in_after;
  }
}

}  // namespace pcache::dataset
