#include "origin/directory/tree.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/clock.h"
#include "base/limits.h"
#include "base/text.h"

namespace pcache::origin::directory {
namespace {

constexpr int kDirectoryFlags = O_PATH | O_DIRECTORY | O_CLOEXEC;

int64_t MtimeNs(const struct stat& status) {
  // Unsigned, so that a date past the year 2262 wraps instead of overflowing.
  return static_cast<int64_t>((static_cast<uint64_t>(status.st_mtim.tv_sec) * std::nano::den) +
                              static_cast<uint64_t>(status.st_mtim.tv_nsec));
}

std::string VersionOf(const struct stat& status) {
  return fmt::format("{:x}-{:x}-{:x}", status.st_ino, status.st_size,
                     static_cast<uint64_t>(MtimeNs(status)));
}

Status CheckComponents(std::string_view key) {
  bool valid = !key.starts_with('/') && !key.contains("//") && !key.contains('\0');
  for (const std::string_view name : Split(key, '/')) valid = valid && name != "." && name != "..";
  if (!valid)
    return Fail(Code::kInvalid, "a directory cannot hold a key with '', '.' or '..' in it");
  return {};
}

Result<UniqueFd> Descend(int parent, const std::string& name, Missing missing) {
  UniqueFd child(openat(parent, name.c_str(), kDirectoryFlags | O_NOFOLLOW));
  if (!child && errno == ENOENT && missing == Missing::kCreate) {
    if (mkdirat(parent, name.c_str(), 0777) != 0 && errno != EEXIST) {
      return FailErrno(errno, "create directory " + name);
    }
    PCACHE_TRY(SyncDirectory(parent));
    child.Reset(openat(parent, name.c_str(), kDirectoryFlags | O_NOFOLLOW));
  }
  if (child) return child;
  const int error = errno;
  if (error != ENOTDIR && error != ELOOP) return FailErrno(error, "open directory " + name);
  return Fail(missing == Missing::kCreate ? Code::kNotDirectory : Code::kNotFound,
              "{} is not a directory", name);
}

}  // namespace

Result<UniqueFd> Tree::OpenDirectory(std::string_view prefix, Missing missing) const {
  PCACHE_TRY(CheckComponents(prefix));
  // Opened afresh each time, so that a file system that is mounted again is picked up.
  UniqueFd directory(open(root_.c_str(), kDirectoryFlags));
  if (!directory) {
    Error error = FailErrno(errno, "open " + root_).error();
    if (error.code != Code::kDenied) error.code = Code::kUnavailable;
    return std::unexpected(std::move(error));
  }
  for (const std::string_view name : Split(prefix, '/')) {
    directory = PCACHE_TRY(Descend(directory.get(), std::string(name), missing));
  }
  return directory;
}

Result<Place> Tree::Locate(std::string_view key, Missing missing) const {
  PCACHE_TRY(CheckComponents(key));
  if (key.ends_with('/')) key.remove_suffix(1);
  const size_t name_start = key.rfind('/') + 1;  // Zero if there is no slash.
  UniqueFd parent = PCACHE_TRY(OpenDirectory(key.substr(0, name_start), missing));
  return Place{.parent = std::move(parent), .name = std::string(key.substr(name_start))};
}

Result<Object> Describe(int parent, const std::string& name, std::string key) {
  struct stat status{};
  if (fstatat(parent, name.c_str(), &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0) {
    return FailErrno(errno, "stat " + name);
  }
  Object object{.key = std::move(key), .mtime_ns = MtimeNs(status)};
  if (S_ISDIR(status.st_mode)) {
    if (!IsMarker(object.key)) object.key += '/';
    object.version = "directory";
    return object;
  }
  if (S_ISLNK(status.st_mode)) {
    std::string target(kMaxSymlinkBytes, '\0');
    const ssize_t length = readlinkat(parent, name.c_str(), target.data(), target.size());
    if (length < 0) return FailErrno(errno, "read link " + name);
    object.link_target = target.substr(0, static_cast<size_t>(length));
  } else if (!S_ISREG(status.st_mode)) {
    return Fail(Code::kNotFound, "{} is a device, pipe or socket", name);
  }
  object.size = static_cast<uint64_t>(status.st_size);
  object.version = VersionOf(status);
  return object;
}

Result<std::string> VersionOfOpenFile(int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0) return FailErrno(errno, "stat");
  return VersionOf(status);
}

Status SyncDirectory(int directory) {
  const UniqueFd readable(openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!readable) return FailErrno(errno, "open directory");
  // Some network file systems cannot sync a directory, and have no need to.
  if (fsync(readable.get()) != 0 && errno != EINVAL) return FailErrno(errno, "sync directory");
  return {};
}

}  // namespace pcache::origin::directory
