#include "preload/locate.h"

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "base/slash_path.h"
#include "dataset/names.h"

namespace pcache::preload {
namespace {

// A version's top directory, or one below it.
struct Place {
  ShortText path;  // Absolute, and through no symbolic link.
  size_t version_path_bytes = 0;
  FileId top;

  [[nodiscard]] std::string_view version_path() const {
    return path.view().substr(0, version_path_bytes);
  }
  // `below` starts with this place's path.
  [[nodiscard]] std::string_view WithinVersion(const ShortText& below) const {
    return below.view().substr(std::min(version_path_bytes + 1, below.view().size()));
  }
};

constinit SlotTable<FileId, Place, 4096> places;
// Only a hint, and never cleared: a child of vfork shares it, but not the working directory.
constinit std::atomic<bool> has_named_dataset = false;
// Set before the program starts. Programs that change their title overwrite their environment.
constinit std::array<char, 2048> version_mounts_copy{};
constinit std::string_view version_mounts;

[[gnu::constructor]] void NoticeVersionMounts() {
  const char* variable = getenv(
      dataset::kVersionMountsVariable);  // NOLINT(concurrency-mt-unsafe): no thread runs yet.
  const std::string_view given = variable != nullptr ? variable : "";
  if (given.empty() || given.size() > version_mounts_copy.size()) return;
  version_mounts = {version_mounts_copy.data(),
                    given.copy(version_mounts_copy.data(), given.size())};
  has_named_dataset = true;
}

std::string_view TakeName(std::string_view& path) {
  path.remove_prefix(std::min(path.find_first_not_of('/'), path.size()));
  const std::string_view name = path.substr(0, path.find('/'));
  path.remove_prefix(name.size());
  return name;
}

// The start of `path` at which a version is mounted; empty if there is none.
std::string_view MountedPartOf(std::string_view path) {
  for (std::string_view rest = version_mounts; !rest.empty();) {
    const std::string_view mount = rest.substr(0, rest.find(':'));
    if (mount.size() > 1 && IsAtOrUnder(path, mount)) return path.substr(0, mount.size());
    rest.remove_prefix(std::min(mount.size() + 1, rest.size()));
  }
  return {};
}

// That, or the start of `path` as far as .datasets/NAME/VERSION.
std::string_view VersionPartOf(std::string_view path) {
  if (const std::string_view mounted = MountedPartOf(path); !mounted.empty()) return mounted;
  for (std::string_view rest = path; !rest.empty();) {
    if (TakeName(rest) != dataset::kDirectoryName) continue;
    if (TakeName(rest).empty() || TakeName(rest).empty()) break;
    return path.substr(0, path.size() - rest.size());
  }
  return {};
}

std::optional<Place> Survey(int directory, const char* path, const FileId& id, int64_t now) {
  Place place;
  if (const auto opened = Descriptor::Open(directory, *path == '\0' ? "." : path, O_PATH)) {
    place.path = PathOf(opened.get());
  }
  place.version_path_bytes = VersionPartOf(place.path.view()).size();
  if (place.version_path_bytes == 0) return std::nullopt;
  const auto top = IdentifyDirectory(AT_FDCWD, ShortText(place.version_path()).c_str());
  if (!top) return std::nullopt;
  place.top = *top;
  // The directory may belong to a removed version, whose name has been given to another.
  const VersionTable::Hold version = FindVersion(place.top, place.version_path(), now);
  if (!version || version->FindDirectory(place.WithinVersion(place.path)) != id)
    return std::nullopt;
  return place;
}

// Empty if `relative` has "..", or can only name a directory.
ShortText Descend(ShortText path, std::string_view relative) {
  std::string_view name;
  while (!relative.empty()) {
    name = TakeName(relative);
    if (name == "..") return {};
    if (name != ".") path.Append("/").Append(name);
  }
  return name.empty() || name == "." ? ShortText() : path;
}

}  // namespace

bool MayBeInDataset(const char* path) {
  if (path == nullptr) return false;
  const bool named = has_named_dataset.load(std::memory_order_relaxed);
  if (!std::string_view(path).contains(dataset::kDirectoryName)) {
    return named && (*path != '/' || !MountedPartOf(path).empty());
  }
  if (!named) has_named_dataset.store(true, std::memory_order_relaxed);
  return true;
}

void NoticeWorkingDirectory() {
  if (has_named_dataset.load(std::memory_order_relaxed)) return;
  std::array<char, ShortText::kCapacity> path;
  if (syscall(SYS_getcwd, path.data(), path.size()) > 0) std::ignore = MayBeInDataset(path.data());
}

std::optional<LocatedFile> Locate(int directory, const char* path) {
  const std::string_view whole = path;
  if (whole.empty() || whole.size() > ShortText::kCapacity) return std::nullopt;
  const ShortText start(VersionPartOf(whole));
  if (start.empty() && whole.starts_with('/')) return std::nullopt;
  const std::optional<FileId> id = IdentifyDirectory(directory, start.c_str());
  if (!id) return std::nullopt;

  const int64_t now = NowMilliseconds();
  const auto place =
      places.FindOrMake(*id, now, [&] { return Survey(directory, start.c_str(), *id, now); });
  if (!place) return std::nullopt;
  const ShortText full = Descend(place->path, whole.substr(start.view().size()));
  if (full.empty()) return std::nullopt;
  VersionTable::Hold version = FindVersion(place->top, place->version_path(), now);
  if (!version) return std::nullopt;
  const std::optional<Version::File> file = version->FindFile(place->WithinVersion(full));
  if (!file) return std::nullopt;
  return LocatedFile{std::move(version), {file->attributes, full}, file->location};
}

}  // namespace pcache::preload
