#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cstdio>
#include <filesystem>

#include "base/unique_fd.h"
#include "cli/copy/tree.h"

namespace pcache::cli {
namespace {

Status Checked(int result, std::string_view call) {
  return result == 0 ? Status() : FailErrno(errno, call);
}

class LocalFile final : public Tree::Reader, public Tree::Writer {
 public:
  explicit LocalFile(UniqueFd fd) : fd_(std::move(fd)) {}

  Result<ByteRange> NextData(uint64_t offset) override {
    const off_t data = lseek(fd_.get(), static_cast<off_t>(offset), SEEK_DATA);
    if (data < 0 && errno != ENXIO) return FailErrno(errno, "seek");
    const off_t end = data < 0 ? lseek(fd_.get(), 0, SEEK_END) : lseek(fd_.get(), data, SEEK_HOLE);
    if (end < 0) return FailErrno(errno, "seek");
    const off_t start = data < 0 ? end : data;
    return ByteRange{.offset = static_cast<uint64_t>(start),
                     .length = static_cast<uint64_t>(end - start)};
  }

  Result<size_t> Read(uint64_t offset, ByteBuffer out) override {
    const ssize_t count = pread(fd_.get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0) return FailErrno(errno, "read");
    return count;
  }

  Status Write(uint64_t offset, ByteView bytes) override {
    while (!bytes.empty()) {
      const ssize_t count =
          pwrite(fd_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (count < 0) return FailErrno(errno, "write");
      bytes = bytes.subspan(count);
      offset += count;
    }
    return {};
  }

  Status Finish(uint64_t size, bool durable) override {
    PCACHE_TRY(Checked(ftruncate(fd_.get(), static_cast<off_t>(size)), "truncate"));
    if (durable) PCACHE_TRY(Checked(fsync(fd_.get()), "fsync"));
    return Checked(close(fd_.Release()), "close");
  }

 private:
  UniqueFd fd_;
};

class LocalFileSystem final : public Tree {
 public:
  [[nodiscard]] std::string Display(const std::string& path) const override { return path; }

  Result<Entry> Stat(const std::string& path, bool follow) override {
    struct stat status{};
    PCACHE_TRY(Checked(fstatat(AT_FDCWD, path.c_str(), &status, follow ? 0 : AT_SYMLINK_NOFOLLOW),
                       "stat"));
    return Entry{.path = path,
                 .mode = status.st_mode,
                 .size = static_cast<uint64_t>(status.st_size),
                 .mtime = status.st_mtim,
                 .identity = {status.st_dev, status.st_ino}};
  }

  Status List(const std::string& directory, const Visit& visit) override {
    std::error_code error;
    for (std::filesystem::directory_iterator next(directory, error);
         !error && next != std::filesystem::directory_iterator(); next.increment(error)) {
      const auto entry = Stat(next->path(), /*follow=*/false);
      if (!Is(entry, Code::kNotFound)) PCACHE_TRY(visit(PCACHE_TRY(entry)));
    }
    return error ? FailErrno(error.value(), "list " + directory) : Status();
  }

  Result<std::string> ReadLink(const std::string& path) override {
    std::error_code error;
    std::string target = std::filesystem::read_symlink(path, error);
    if (error) return FailErrno(error.value(), "read link");
    return target;
  }

  Result<std::unique_ptr<Reader>> Open(const std::string& path) override {
    UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!fd) return FailErrno(errno, "open");
    return std::make_unique<LocalFile>(std::move(fd));
  }

  Result<std::unique_ptr<Writer>> Create(const std::string& path, uint32_t mode) override {
    UniqueFd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (!fd) return FailErrno(errno, "create");
    return std::make_unique<LocalFile>(std::move(fd));
  }

  Status MakeDirectory(const std::string& path, uint32_t mode) override {
    return Checked(mkdir(path.c_str(), mode), "mkdir");
  }

  Status MakeLink(const std::string& path, const std::string& target) override {
    return Checked(symlink(target.c_str(), path.c_str()), "make link");
  }

  Status SetMtime(const std::string& path, timespec mtime) override {
    const std::array times = {timespec{.tv_nsec = UTIME_OMIT}, mtime};
    return Checked(utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW),
                   "set time");
  }

  Status Rename(const std::string& from, const std::string& to) override {
    return Checked(std::rename(from.c_str(), to.c_str()), "rename");
  }

  Status Remove(const Entry& entry) override {
    return Checked(std::remove(entry.path.c_str()), "remove");
  }

  Status SyncNames(const std::string& directory) override {
    const UniqueFd fd(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    return Checked(fd ? syncfs(fd.get()) : -1, "sync");
  }
};

}  // namespace

std::unique_ptr<Tree> LocalTree() { return std::make_unique<LocalFileSystem>(); }

}  // namespace pcache::cli
