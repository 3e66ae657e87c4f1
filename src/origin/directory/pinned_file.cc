#include "origin/directory/pinned_file.h"

#include <fcntl.h>

#include <cerrno>

namespace pcache::origin::directory {
namespace {

Result<UniqueFd> OpenRegularFile(const Tree& tree, std::string_view key) {
  const Place place = PCACHE_TRY(tree.Locate(key, Missing::kFail));
  // Merely opening a device or a pipe has effects, so look first.
  const Object object = PCACHE_TRY(Describe(place.parent.get(), place.name, std::string(key)));
  if (IsMarker(object.key) || !object.link_target.empty()) {
    return Fail(Code::kNotFound, "not a regular file");
  }
  UniqueFd fd(openat(place.parent.get(), place.name.c_str(),
                     O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (!fd) return FailErrno(errno, "open");
  return fd;
}

}  // namespace

Result<PinnedFile> PinnedFile::Open(const Tree& tree, std::string_view key,
                                    std::string_view version) {
  auto fd = OpenRegularFile(tree, key);
  if (Is(fd, Code::kNotFound) || Is(fd, Code::kLoop)) return Fail(Code::kStale, "the file is gone");
  PinnedFile file(PCACHE_TRY(std::move(fd)), version);
  PCACHE_TRY(file.CheckVersion());
  return file;
}

Status PinnedFile::ReadAt(uint64_t offset, ByteBuffer out) const {
  while (!out.empty()) {
    const ssize_t count = pread(fd_.get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FailErrno(errno, "read");
    if (count == 0) break;
    out = out.subspan(static_cast<size_t>(count));
    offset += static_cast<uint64_t>(count);
  }
  // A write moves the mtime before it moves any byte, so checking afterwards is what counts.
  PCACHE_TRY(CheckVersion());
  if (!out.empty()) return Fail(Code::kInvalid, "the range ends past the end of the file");
  return {};
}

Status PinnedFile::CheckVersion() const {
  if (PCACHE_TRY(VersionOfOpenFile(fd_.get())) != version_) {
    return Fail(Code::kStale, "the file has changed");
  }
  return {};
}

}  // namespace pcache::origin::directory
