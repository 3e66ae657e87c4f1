#include "preload/serve.h"

#include <sys/sysmacros.h>

#include <cerrno>
#include <new>

#include "preload/locate.h"
#include "preload/mappings.h"

namespace pcache::preload {
namespace {

// Beyond this, copying a file costs more than the mount's open does. It also has just one hash.
constexpr uint64_t kMaxServedBytes = dataset::kPieceBytes;
constexpr int kServedOpenFlags = O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NOFOLLOW | O_NONBLOCK;
constexpr int kServedStatFlags = AT_EMPTY_PATH | AT_NO_AUTOMOUNT | AT_SYMLINK_NOFOLLOW;
// A mount has no birth times, and says so when it is asked.
constexpr unsigned kServedStatxMask = STATX_BASIC_STATS | STATX_BTIME;

// Runs `work` so that the program sees nothing of its failures.
void Quietly(auto work) noexcept {
  const int program_errno = errno;
  try {
    work();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the mount needs no memory.
  }
  errno = program_errno;
}

Descriptor CopyOut(const LocatedFile& file, int flags) {
  const dataset::Location& location = file.location;
  if (location.size == 0) return MakeMemoryFile(file.label, {}, flags);
  if (location.size > kMaxServedBytes) return {};
  const PackTable::Hold pack = FindPack(*file.version, location.object, NowMilliseconds());
  if (!pack) return {};
  const ByteView content = pack->bytes().subspan(location.offset, location.size);
  // The kernel touches the pages first, because it survives one that cannot be read.
  Descriptor copy = MakeMemoryFile(file.label, content, flags);
  if (!copy || dataset::HashOfPiece(content) != location.hash) return {};
  return copy;
}

bool ServeAttributes(int directory, const char* path, auto* status) {
  bool served = false;
  if (status == nullptr || !MayBeInDataset(path)) return served;
  Quietly([&] {
    const std::optional<LocatedFile> file = Locate(directory, path);
    served = file.has_value();
    if (served) file->label.attributes.Fill(*status);
  });
  return served;
}

void Correct(int directory, const char* path, const FileId& id, uint64_t size, auto& status) {
  if (major(id.device) != 0) return;
  Quietly([&] {
    const bool by_path = path != nullptr && *path != '\0';
    const Descriptor reopened = by_path ? Descriptor::Open(directory, path, O_PATH) : Descriptor();
    const auto attributes = AttributesOf(by_path ? reopened.get() : directory, id, size);
    if (attributes) attributes->Fill(status);
  });
}

Descriptor OpenOriginal(int fd) {
  if (!IsSealed(fd)) return {};
  const std::optional<Label> label = LabelOf(fd);
  if (!label) return {};
  // Anyone can name a memfd, and a path can come to mean another version.
  const std::optional<LocatedFile> file = Locate(AT_FDCWD, label->path.c_str());
  if (!file || file->label.attributes.id != label->attributes.id) return {};
  return Descriptor::Open(AT_FDCWD, label->path.c_str(), O_RDONLY);
}

}  // namespace

int ServeOpen(int directory, const char* path, int flags) noexcept {
  int fd = -1;
  Quietly([&] {
    GiveBackIdleMappings();
    if (!MayBeInDataset(path) || (flags & ~kServedOpenFlags) != 0) return;
    if (const auto file = Locate(directory, path)) fd = CopyOut(*file, flags).Release();
  });
  return fd;
}

bool ServeStat(int directory, const char* path, int flags, struct stat* status) noexcept {
  return (flags & ~kServedStatFlags) == 0 && ServeAttributes(directory, path, status);
}

bool ServeStat(int directory, const char* path, int flags, unsigned mask,
               struct statx* status) noexcept {
  return (flags & ~(kServedStatFlags | AT_STATX_DONT_SYNC)) == 0 &&
         (mask & ~kServedStatxMask) == 0 && ServeAttributes(directory, path, status);
}

void CorrectStat(int directory, const char* path, struct stat& status) noexcept {
  if (status.st_nlink != 0 || !S_ISREG(status.st_mode)) return;
  Correct(directory, path, {status.st_dev, status.st_ino}, status.st_size, status);
}

void CorrectStat(int directory, const char* path, struct statx& status) noexcept {
  if (status.stx_nlink != 0 || !S_ISREG(status.stx_mode)) return;
  const FileId id{makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino};
  Correct(directory, path, id, status.stx_size, status);
}

std::optional<dev_t> DeviceIfServed(int fd) noexcept {
  std::optional<dev_t> device;
  Quietly([&] {
    if (!IsSealed(fd)) return;
    if (const std::optional<Label> label = LabelOf(fd)) device = label->attributes.id.device;
  });
  return device;
}

int OpenOnMount(int fd) noexcept {
  int original = -1;
  Quietly([&] { original = OpenOriginal(fd).Release(); });
  return original;
}

void NoticeDirectory(const char* path) noexcept { std::ignore = MayBeInDataset(path); }

void NoticeChangeOfDirectory() noexcept { Quietly(NoticeWorkingDirectory); }

}  // namespace pcache::preload
