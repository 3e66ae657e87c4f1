#include "cli/meta/backup_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "base/hash.h"
#include "base/ids.h"
#include "base/limits.h"
#include "base/local_files.h"
#include "base/unique_fd.h"

namespace pcache::cli {
namespace {

constexpr std::string_view kBackupMagic = "PCBACKUP";
constexpr uint64_t kBackupVersion = 1;
constexpr size_t kBackupWordBytes = 8;

// Short only at the end of the file.
Result<std::string> ReadUpTo(int fd, size_t count, const std::string& path) {
  std::string bytes(count, '\0');
  size_t done = 0;
  while (done < count) {
    const ssize_t got = TEMP_FAILURE_RETRY(read(fd, bytes.data() + done, count - done));
    if (got < 0) return FailErrno(errno, "read " + path);
    if (got == 0) break;
    done += got;
  }
  bytes.resize(done);
  return bytes;
}

Status WritePages(int fd, const std::string& path,
                  const std::function<Result<pb::DumpPage>()>& next) {
  PCACHE_TRY(WriteFully(fd, std::string(kBackupMagic) + BigEndian(kBackupVersion), path));
  uint32_t crc = 0;
  for (bool last = false; !last;) {
    pb::DumpPage page = PCACHE_TRY(next());
    page.clear_dump();
    last = page.last();
    const std::string bytes = page.SerializeAsString();
    crc = Crc32c(AsBytes(bytes), crc);
    PCACHE_TRY(WriteFully(fd, BigEndian(uint64_t{bytes.size()} << 32 | crc) + bytes, path));
  }
  return fsync(fd) == 0 ? Status() : FailErrno(errno, "sync " + path);
}

}  // namespace

Status WriteBackup(const std::string& path, const std::function<Result<pb::DumpPage>()>& next) {
  const auto taken = [&] { return Fail(Code::kExists, "{} exists; choose another name", path); };
  if (struct stat status{}; lstat(path.c_str(), &status) == 0) return taken();
  std::string draft = path + ".XXXXXX";
  const UniqueFd file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file) return FailErrno(errno, "cannot write " + path);
  Status written = WritePages(file.get(), path, next);
  if (written && link(draft.c_str(), path.c_str()) != 0) {
    written = errno == EEXIST ? taken() : FailErrno(errno, "cannot write " + path);
  }
  unlink(draft.c_str());
  const std::string parent = std::filesystem::path(path).parent_path() / ".";
  const UniqueFd directory(open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (written && directory && fsync(directory.get()) != 0)
    return FailErrno(errno, "sync " + parent);
  return written;
}

Status ReadBackup(const std::string& path,
                  const std::function<Status(const pb::DumpPage&)>& visit) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return FailErrno(errno, "cannot read " + path);
  const auto read_next = [&](size_t count) { return ReadUpTo(file.get(), count, path); };
  const auto damaged = [&](std::string_view how) {
    return Fail(Code::kCorrupt, "{} is damaged: {}", path, how);
  };
  if (PCACHE_TRY(read_next(kBackupMagic.size())) != kBackupMagic) {
    return Fail(Code::kCorrupt, "{} is not a backup of a PCache", path);
  }
  if (const uint64_t version = FromBigEndian(PCACHE_TRY(read_next(kBackupWordBytes)));
      version != kBackupVersion) {
    return Fail(
        Code::kUnsupported,
        "{} has format {}, and this version reads {}; restore it with the version that made it",
        path, version, kBackupVersion);
  }
  uint32_t crc = 0;
  for (pb::DumpPage page; !page.last();) {
    const std::string word = PCACHE_TRY(read_next(kBackupWordBytes));
    const uint64_t size = FromBigEndian(word) >> 32;
    if (word.size() < kBackupWordBytes) return damaged("it is cut short");
    if (size > kMaxMessageBytes) return damaged("a page is too long");
    const std::string bytes = PCACHE_TRY(read_next(size));
    if (bytes.size() < size) return damaged("it is cut short");
    crc = Crc32c(AsBytes(bytes), crc);
    if (crc != static_cast<uint32_t>(FromBigEndian(word)) || !page.ParseFromString(bytes))
      return damaged("a checksum is wrong");
    PCACHE_TRY(visit(page));
  }
  return PCACHE_TRY(read_next(1)).empty() ? Status() : damaged("something follows its end");
}

}  // namespace pcache::cli
