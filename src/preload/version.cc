#include "preload/version.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#include <cstring>

#include "dataset/names.h"

namespace pcache::preload {
namespace {

// A copy holds nothing of the mount's, and cannot fail later. A mapping is shared by all processes.
constexpr uint64_t kMaxCopiedManifestBytes = 4 * kMiB;
// The rest is left for other data, and for writes.
constexpr uint64_t kMappableShareOfCache = 2;
// Bounds the time that loading takes.
constexpr dataset::ObjectIndex kMaxMappableObjects = 1 << 16;
constexpr dataset::FileIndex kMaxFilesTriedAsSample = 1000;

// ROOT/.datasets/NAME/vN has its objects in ROOT/.datasets/.packs/NAME/vN/.
ShortText PacksDirectoryOf(std::string_view version_path) {
  const size_t name = version_path.rfind('/', version_path.rfind('/') - 1);
  if (!version_path.substr(0, name).ends_with(dataset::kDirectoryName)) {
    return ShortText(version_path).Append("/").Append(dataset::kOwnPacksName).Append("/");
  }
  return ShortText(version_path.substr(0, name + 1))
      .Append(dataset::kPacksDirectoryName)
      .Append(version_path.substr(name))
      .Append("/");
}

std::optional<Mapping> ReadManifest(const Descriptor& file, uint64_t size) {
  if (size > kMaxCopiedManifestBytes) {
    // What cannot be read has to fail now, and not as a signal later.
    if (auto shared = Mapping::Share(file, size); shared && shared->Populate()) return shared;
  }
  return Mapping::Copy(file, size);
}

}  // namespace

std::optional<Version> Version::Load(const FileId& top, std::string_view path) {
  const ShortText directory(path);
  const std::optional<struct stat> status = StatAt(AT_FDCWD, directory.c_str());
  struct statfs space;
  if (!status || FileId{status->st_dev, status->st_ino} != top ||
      syscall(SYS_statfs, directory.c_str(), &space) != 0 || space.f_type != FUSE_SUPER_MAGIC) {
    return std::nullopt;
  }

  const ShortText packs = PacksDirectoryOf(path);
  const auto file = Descriptor::Open(
      AT_FDCWD, ShortText(packs).Append(dataset::kManifestFileName).c_str(), O_RDONLY);
  const std::optional<struct stat> stored = StatAt(file.get(), "");
  // For a moment after a version is removed and made again, the kernel can show parts of both. Each
  // has the time at which it was made.
  if (!stored || stored->st_dev != top.device || stored->st_mtime != status->st_mtime ||
      stored->st_mtim.tv_nsec != status->st_mtim.tv_nsec) {
    return std::nullopt;
  }
  std::optional<Mapping> bytes = ReadManifest(file, stored->st_size);
  if (!bytes) return std::nullopt;
  auto manifest = dataset::Manifest::Open(bytes->bytes());
  if (!manifest || !(*manifest)->is_public()) return std::nullopt;

  Version version(*std::move(bytes), *std::move(manifest));
  version.top_ = top;
  version.packs_directory_ = packs;
  version.block_bytes_ = stored->st_blksize;
  version.mappable_bytes_ = space.f_blocks * space.f_frsize / kMappableShareOfCache;
  if (!version.AgreesWithMount(path)) return std::nullopt;
  version.ChoosePacks();
  return version;
}

std::optional<Version::File> Version::FindFile(std::string_view path) const {
  const auto entry = manifest_->Find(path).value_or(std::nullopt);
  if (!entry || entry->is_directory) return std::nullopt;
  return GetFile(entry->index);
}

std::optional<FileId> Version::FindDirectory(std::string_view path) const {
  const auto entry = manifest_->Find(path).value_or(std::nullopt);
  if (!entry || !entry->is_directory) return std::nullopt;
  return IdOf(*entry);
}

std::optional<std::pair<ShortText, uint64_t>> Version::MappablePack(
    dataset::ObjectIndex index) const {
  if (index >= mappable_objects_) return std::nullopt;
  const Result<dataset::Object> object = manifest_->GetObject(index);
  if (!object || object->kind == dataset::Object::Kind::kCopy) return std::nullopt;
  return std::pair(ShortText(packs_directory_).AppendNumber(index), object->size);
}

// The mount does not show a version's id, but that only shifts its inode numbers.
FileId Version::IdOf(dataset::Entry entry) const {
  constexpr dataset::Entry kTop{.is_directory = true, .index = dataset::kTopDirectory};
  return {top_.device,
          top_.inode + (dataset::InodeNumberOf(0, entry) - dataset::InodeNumberOf(0, kTop))};
}

std::optional<Version::File> Version::GetFile(dataset::FileIndex index) const {
  const Result<dataset::File> file = manifest_->GetFile(index);
  if (!file || !S_ISREG(file->traits.mode)) return std::nullopt;
  return File{.attributes = {.id = IdOf({.is_directory = false, .index = index}),
                             .traits = file->traits,
                             .size = file->location.size,
                             .block_bytes = block_bytes_},
              .location = file->location};
}

// The mount may be of another release.
bool Version::AgreesWithMount(std::string_view path) const {
  const uint64_t tried = std::min(manifest_->file_count(), kMaxFilesTriedAsSample);
  for (dataset::FileIndex index = 0; index < tried; ++index) {
    const std::optional<File> file = GetFile(index);
    if (!file) continue;
    const Result<std::string> within = manifest_->PathOf(index);
    if (!within) return false;
    const auto theirs = StatAt(AT_FDCWD, std::string(path).append("/").append(*within).c_str());
    struct stat ours;
    file->attributes.Fill(ours);
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the kernel clears the padding too.
    return theirs && std::memcmp(&ours, &*theirs, sizeof(ours)) == 0;
  }
  return false;
}

void Version::ChoosePacks() {
  const dataset::ObjectIndex count = std::min(manifest_->object_count(), kMaxMappableObjects);
  for (uint64_t left = mappable_bytes_; mappable_objects_ < count; ++mappable_objects_) {
    const Result<dataset::Object> object = manifest_->GetObject(mappable_objects_);
    if (!object || object->kind == dataset::Object::Kind::kCopy) continue;
    if (object->size > left) return;
    left -= object->size;
  }
}

}  // namespace pcache::preload
