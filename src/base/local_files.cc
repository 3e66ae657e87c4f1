#include "base/local_files.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>

#include "base/cancel.h"
#include "base/slash_path.h"
#include "base/unique_fd.h"

namespace pcache {

Status WriteFully(int fd, std::string_view bytes, std::string_view name) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return FailErrno(errno, fmt::format("cannot write {}", name));
    if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
    if (!bytes.empty() && Cancelled()) return Fail(Code::kInterrupted, "interrupted");
  }
  return {};
}

Status ReplaceFile(const std::string& path, std::string_view bytes) {
  const std::string draft = path + ".new";
  const UniqueFd fd(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!fd) return FailErrno(errno, "cannot write " + path);
  PCACHE_TRY(WriteFully(fd.get(), bytes, path));
  const std::string parent(ParentPath(path));
  const UniqueFd directory(open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!directory || fsync(fd.get()) != 0 || std::rename(draft.c_str(), path.c_str()) != 0 ||
      fsync(directory.get()) != 0) {
    return FailErrno(errno, "cannot write " + path);
  }
  return {};
}

}  // namespace pcache
