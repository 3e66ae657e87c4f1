#include "dataset/resolve.h"

#include <sys/stat.h>

#include <string>

#include "base/limits.h"

namespace pcache::dataset {
namespace {

constexpr int kMaxLinksFollowed = 40;  // As in Linux.

}  // namespace

Result<std::optional<Entry>> Resolve(const Manifest& manifest, std::string_view path, LastLink last,
                                     DirectoryIndex from) {
  if (path.starts_with('/')) return std::nullopt;
  // Most paths are plain, and then one search does instead of one for each name.
  if (from == kTopDirectory) {
    const std::optional<Entry> found = PCACHE_TRY(manifest.Find(path));
    const bool may_be_link = last == LastLink::kFollow && manifest.symlink_count() > 0;
    if (found && (found->is_directory || !may_be_link)) return found;
  }

  std::string expanded;
  std::string_view rest = path;
  DirectoryIndex directory = from;
  for (int followed = 0; !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find('/'));
    rest.remove_prefix(name.empty() ? 1 : name.size());
    if (name.empty() || name == ".") continue;
    if (name == "..") {
      if (directory == kTopDirectory) return std::nullopt;
      directory = PCACHE_TRY(manifest.GetDirectory(directory)).parent;
      continue;
    }
    if (name.size() > kMaxNameBytes)
      return Fail(Code::kNameTooLong, "'{}' has too long a name", path);
    const std::optional<Entry> entry = PCACHE_TRY(manifest.Lookup(directory, name));
    if (!entry) return Fail(Code::kNotFound, "'{}' is not in the dataset", path);
    if (entry->is_directory) {
      directory = entry->index;
      continue;
    }
    if (rest.empty() && last == LastLink::kKeep) return entry;
    const File file = PCACHE_TRY(manifest.GetFile(entry->index));
    if (!S_ISLNK(file.traits.mode)) {
      if (rest.empty()) return entry;
      return Fail(Code::kNotDirectory, "'{}' in '{}' is not a directory", name, path);
    }
    if (++followed > kMaxLinksFollowed) {
      return Fail(Code::kLoop, "'{}' leads through too many symbolic links", path);
    }
    if (file.link_target.starts_with('/')) return std::nullopt;
    expanded = file.link_target + std::string(rest);
    rest = expanded;
  }
  return Entry{.is_directory = true, .index = directory};
}

}  // namespace pcache::dataset
