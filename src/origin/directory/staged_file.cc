#include "origin/directory/staged_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <tuple>

#include "base/cancel.h"
#include "base/hash.h"
#include "origin/directory/lister.h"
#include "origin/directory/pinned_file.h"

namespace pcache::origin::directory {
namespace {

constexpr std::string_view kStagingPrefix = ".pcache/staging/";
// Holds "VERSION WRITE_ID". The version voids the stamp once another program edits the file.
constexpr const char* kStampAttribute = "user.pcache.write-id";
constexpr size_t kMaxStampBytes = 512;
constexpr uint64_t kWriteChunkBytes = kMiB;
constexpr size_t kHoleBytes = 64 * kKiB;

std::string StagingStem(std::string_view key, std::string_view write_id) {
  return fmt::format("{:016x}{:016x}-", Hash64(key), Hash64(write_id));
}

bool AllZero(ByteView bytes) {
  return bytes.front() == std::byte{0} &&
         std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

Status WriteLeavingHoles(int fd, uint64_t offset, ByteView bytes) {
  while (!bytes.empty()) {
    const ByteView piece = bytes.first(std::min(bytes.size(), kHoleBytes));
    const ssize_t count = AllZero(piece)
                              ? std::ssize(piece)
                              : pwrite(fd, piece.data(), piece.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FailErrno(errno, "write");
    bytes = bytes.subspan(static_cast<size_t>(count));
    offset += static_cast<uint64_t>(count);
  }
  return {};
}

// Best effort: only root may give a file away, and some file systems have no modes.
void InheritAccess(int fd, const Place& target) {
  struct stat old{};
  if (fstatat(target.parent.get(), target.name.c_str(), &old, AT_SYMLINK_NOFOLLOW) != 0) return;
  if (!S_ISREG(old.st_mode)) return;
  if (fchown(fd, old.st_uid, old.st_gid) != 0) {
    std::ignore = fchown(fd, static_cast<uid_t>(-1), old.st_gid);
  }
  fchmod(fd, old.st_mode & ACCESSPERMS);
}

// The kernel's own timestamps can be milliseconds coarse and inode numbers are reused, so two quick
// writes of one size could otherwise share a version.
void SetPreciseMtime(int fd) {
  std::array<timespec, 2> times{};
  clock_gettime(CLOCK_REALTIME, times.data());
  times[1] = times[0];
  futimens(fd, times.data());
}

}  // namespace

StagedFile::~StagedFile() {
  if (staged_.parent) unlinkat(staged_.parent.get(), staged_.name.c_str(), 0);
}

Status StagedFile::Write(const Place& target) {
  staged_.name = fmt::format("{}{:016x}", StagingStem(upload_.key, upload_.write_id), Random64());
  staged_.parent = PCACHE_TRY(tree_.OpenDirectory(kStagingPrefix, Missing::kCreate));
  fd_.Reset(openat(staged_.parent.get(), staged_.name.c_str(),
                   O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!fd_) return FailErrno(errno, fmt::format("create a file in {}", kStagingPrefix));

  // Before any byte arrives, so that a private file's content is never open to others.
  InheritAccess(fd_.get(), target);
  PCACHE_TRY(WriteContent());
  SetPreciseMtime(fd_.get());
  if (!upload_.write_id.empty()) {
    const std::string stamp = PCACHE_TRY(VersionOfOpenFile(fd_.get())) + ' ' + upload_.write_id;
    fsetxattr(fd_.get(), kStampAttribute, stamp.data(), stamp.size(), 0);
  }
  if (fsync(fd_.get()) != 0) return FailErrno(errno, "sync");
  return {};
}

Status StagedFile::WriteContent() {
  if (ftruncate(fd_.get(), static_cast<off_t>(upload_.size)) != 0) {
    return FailErrno(errno, "set the size");
  }
  const Result<PinnedFile> base =
      upload_.unchanged.empty() ? Fail(Code::kStale, "nothing to copy")
                                : PinnedFile::Open(tree_, upload_.base.key, upload_.base.version);
  std::string buffer(std::min(upload_.size, kWriteChunkBytes), '\0');
  auto unchanged = upload_.unchanged.begin();
  for (uint64_t offset = 0; offset < upload_.size;) {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    while (unchanged != upload_.unchanged.end() && unchanged->end() <= offset) ++unchanged;
    bool in_base = false;
    uint64_t end = std::min(upload_.size, offset + buffer.size());
    if (unchanged != upload_.unchanged.end()) {
      in_base = unchanged->offset <= offset;
      end = std::min(end, in_base ? unchanged->end() : unchanged->offset);
    }
    const ByteBuffer chunk = AsBuffer(buffer).first(end - offset);
    if (!in_base || !base || !base->ReadAt(offset, chunk)) {
      if (!upload_.read) return Fail(Code::kStale, "{} has changed", upload_.base.key);
      PCACHE_TRY(upload_.read(offset, chunk));
    }
    PCACHE_TRY(WriteLeavingHoles(fd_.get(), offset, chunk));
    offset = end;
  }
  return {};
}

Result<Object> StagedFile::Publish(const Place& target) {
  Object object = PCACHE_TRY(Describe(fd_.get(), "", upload_.key));
  // An empty directory is all that remains of a prefix whose keys were deleted.
  unlinkat(target.parent.get(), target.name.c_str(), AT_REMOVEDIR);

  const auto rename = [&](unsigned flags) {
    const int result = renameat2(staged_.parent.get(), staged_.name.c_str(), target.parent.get(),
                                 target.name.c_str(), flags);
    return result == 0 ? 0 : errno;
  };
  int error = rename(upload_.replaces == "" ? RENAME_NOREPLACE : 0);
  if (error == EINVAL) error = rename(0);  // NFS takes no flags.
  if (error == EEXIST) return Fail(Code::kConflict, "something else has that name");
  if (error == EXDEV) {
    return Fail(
        Code::kUnsupported,
        "it is on another file system than {}; use that file system as an origin of its own",
        tree_.root());
  }
  if (error != 0) return FailErrno(error, "rename into place");
  staged_.parent.Reset();
  return object;
}

Status StagedFile::RemoveAbandoned(const Tree& tree, std::string_view key,
                                   std::string_view write_id) {
  auto opened = tree.OpenDirectory(kStagingPrefix, Missing::kFail);
  if (Is(opened, Code::kNotFound)) return {};
  const UniqueFd staging = PCACHE_TRY(std::move(opened));
  const DirStream stream = PCACHE_TRY(OpenStream(staging.get()));
  const std::string stem = StagingStem(key, write_id);
  while (true) {
    const std::string name = PCACHE_TRY(NextName(*stream));
    if (name.empty()) return {};
    if (name.starts_with(stem) && unlinkat(staging.get(), name.c_str(), 0) != 0 &&
        errno != ENOENT) {
      return FailErrno(errno, "remove " + name);
    }
  }
}

std::string StampedWriteId(const Place& place, std::string_view version) {
  // There is no getxattrat before Linux 6.13, and this way needs no read access to the directory.
  const std::string path = fmt::format("/proc/self/fd/{}/{}", place.parent.get(), place.name);
  std::array<char, kMaxStampBytes> buffer{};
  const ssize_t length = lgetxattr(path.c_str(), kStampAttribute, buffer.data(), buffer.size());
  const std::string_view stamp(buffer.data(), static_cast<size_t>(std::max<ssize_t>(length, 0)));
  const std::string expected = fmt::format("{} ", version);
  return stamp.starts_with(expected) ? std::string(stamp.substr(expected.size())) : "";
}

}  // namespace pcache::origin::directory
