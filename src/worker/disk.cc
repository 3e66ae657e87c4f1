#include "worker/disk.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <filesystem>
#include <mutex>
#include <utility>

#include "base/hash.h"
#include "worker/layout.h"
#include "worker/ring.h"

namespace pcache::worker {
namespace {

std::unexpected<Error> FailedOn(std::string_view verb, std::string_view path) {
  const int error_number = errno;
  return FailErrno(error_number, fmt::format("{} {}", verb, path));
}

Result<UniqueFd> OpenPath(const std::string& path, int flags) {
  UniqueFd fd(::open(path.c_str(), flags | O_CLOEXEC, 0600));
  if (!fd) return FailedOn("open", path);
  return fd;
}

// Drops `count` bytes from the front, and then any empty vectors.
void SkipBytes(std::span<iovec>& vectors, size_t count) {
  while (!vectors.empty() && count >= vectors.front().iov_len) {
    count -= vectors.front().iov_len;
    vectors = vectors.subspan(1);
  }
  if (vectors.empty()) return;
  vectors.front().iov_base = static_cast<char*>(vectors.front().iov_base) + count;
  vectors.front().iov_len -= count;
}

}  // namespace

// Each is made when it is first needed.
struct File::OtherViews {
  OtherViews() = default;
  ~OtherViews() { Unmap(); }
  OtherViews(const OtherViews&) = delete;
  OtherViews& operator=(const OtherViews&) = delete;

  void Unmap() {
    if (!mapping.empty()) ::munmap(mapping.data(), mapping.size());
    mapping = {};
  }

  std::once_flag opened;
  UniqueFd direct;
  // Never touched. cachestat would need none, but is new, and sees nothing through overlayfs.
  ByteBuffer mapping;  // Guarded by mutex.
  std::mutex mutex;
};

File::File(UniqueFd fd, std::string path)
    : fd_(std::move(fd)), path_(std::move(path)), views_(std::make_unique<OtherViews>()) {}
File::File(File&&) noexcept = default;
File::~File() = default;

std::unexpected<Error> File::Failed(std::string_view verb) const { return FailedOn(verb, path_); }

Status File::Read(uint64_t offset, std::span<const ByteBuffer> parts, Wait wait) {
  std::array<iovec, 3> storage{};
  PCACHE_CHECK(parts.size() <= storage.size());
  std::ranges::transform(parts, storage.begin(),
                         [](ByteBuffer part) { return iovec{part.data(), part.size()}; });
  std::span<iovec> left(storage.data(), parts.size());
  SkipBytes(left, 0);
  int flags = wait == Wait::kNo ? RWF_NOWAIT : 0;
  while (!left.empty()) {
    const ssize_t count = ::preadv2(fd_.get(), left.data(), static_cast<int>(left.size()),
                                    static_cast<off_t>(offset), flags);
    if (count > 0) {
      offset += count;
      SkipBytes(left, count);
    } else if (flags != 0 && (count == 0 || errno == EAGAIN)) {
      // Linux 5.9 and 5.10 return 0 where they mean EAGAIN.
      return std::unexpected(Error{Code::kWouldBlock, {}});
    } else if (count == 0) {
      return Fail(Code::kCorrupt, "{} ends early, at byte {}", path_, offset);
    } else if (flags != 0 && errno == EOPNOTSUPP) {
      flags = 0;  // tmpfs and overlayfs cannot tell whether they would wait.
    } else if (errno != EINTR) {
      return Failed("read");
    }
  }
  return {};
}

int File::DescriptorFor(const Pages& pages) {
  if (!pages.direct) return fd_.get();
  std::call_once(views_->opened, [this] {
    views_->direct.Reset(::open(path_.c_str(), O_RDONLY | O_DIRECT | O_NOFOLLOW | O_CLOEXEC));
  });
  return (views_->direct ? views_->direct : fd_).get();
}

Status File::ReadPages(const Pages& pages) {
  const ssize_t count = ::pread(DescriptorFor(pages), pages.out.data(), pages.out.size(),
                                static_cast<off_t>(pages.offset));
  if (std::cmp_greater_equal(count, pages.needed)) return {};
  // The disk may want larger units than pages. If the trouble is real, this says what it is.
  const ByteBuffer needed = pages.out.first(pages.needed);
  return File::Read(pages.offset, {&needed, 1}, Wait::kYes);
}

bool File::IsInMemory(uint64_t offset) { return AskIfInMemory({offset, 1}).value_or(true); }

bool File::IsAllInMemory(ByteRange range) { return AskIfInMemory(range).value_or(false); }

std::optional<bool> File::AskIfInMemory(ByteRange range) {
  const std::scoped_lock lock(views_->mutex);
  if (range.end() > views_->mapping.size()) {
    views_->Unmap();
    const size_t size = std::bit_ceil(std::max(range.end(), 4 * kMiB));
    void* const mapped = ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE, fd_.get(), 0);
    if (mapped == MAP_FAILED) return std::nullopt;
    views_->mapping = {static_cast<std::byte*>(mapped), size};
  }
  const uint64_t page_bytes = getpagesize();
  const uint64_t start = RoundDown(range.offset, page_bytes);
  const uint64_t pages = RoundUp(range.end() - start, page_bytes) / page_bytes;
  std::array<unsigned char, kChunkBytes / kPageBytes> states;
  PCACHE_CHECK(pages <= states.size());
  if (::mincore(&views_->mapping[start], pages * page_bytes, states.data()) != 0)
    return std::nullopt;
  return std::ranges::all_of(std::span(states).first(pages),
                             [](unsigned char state) { return (state & 1) != 0; });
}

Status File::Write(uint64_t offset, ByteView bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        ::pwrite(fd_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return Failed("write");
    offset += count;
    bytes = bytes.subspan(count);
  }
  return {};
}

Status File::Sync() {
  if (::fdatasync(fd_.get()) != 0) return Failed("sync");
  return {};
}

void File::StartWriteback(ByteRange range) {
  ::sync_file_range(fd_.get(), static_cast<off_t>(range.offset), static_cast<off_t>(range.length),
                    SYNC_FILE_RANGE_WRITE);
}

Status File::Punch(ByteRange range) {
  while (::fallocate(fd_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                     static_cast<off_t>(range.offset), static_cast<off_t>(range.length)) != 0) {
    if (errno == EOPNOTSUPP) return Fail(Code::kUnsupported, "cannot punch holes in {}", path_);
    if (errno != EINTR) return Failed("punch a hole in");
  }
  return {};
}

Status File::Truncate(uint64_t size) {
  if (::ftruncate(fd_.get(), static_cast<off_t>(size)) != 0) return Failed("truncate");
  return {};
}

Result<File::Usage> File::Measure() {
  struct stat status{};
  if (::fstat(fd_.get(), &status) != 0) return Failed("stat");
  return Usage{.size = static_cast<uint64_t>(status.st_size),
               .allocated = static_cast<uint64_t>(status.st_blocks) * 512};
}

Result<std::unique_ptr<File>> Disk::Open(const std::string& path, Create create) {
  const int flags = O_RDWR | O_NOFOLLOW | (create == Create::kIfMissing ? O_CREAT : 0);
  return std::make_unique<File>(PCACHE_TRY(OpenPath(path, flags)), path);
}

Result<UniqueFd> Disk::OpenReadOnly(const std::string& path) {
  return OpenPath(path, O_RDONLY | O_NOFOLLOW);
}

Status Disk::Remove(const std::string& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) return FailedOn("remove", path);
  return {};
}

Status Disk::Rename(const std::string& from, const std::string& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) return FailedOn("rename", from);
  return {};
}

Status Disk::SyncDirectory(const std::string& path) {
  const UniqueFd fd = PCACHE_TRY(OpenPath(path, O_RDONLY | O_DIRECTORY));
  if (::fsync(fd.get()) != 0) return FailedOn("sync", path);
  return {};
}

Status Disk::MakeDirectory(const std::string& path) {
  std::filesystem::path made = ".";
  for (const std::filesystem::path& name : std::filesystem::path(path)) {
    const std::filesystem::path parent = made;
    made = (made / name).lexically_normal();
    if (::mkdir(made.c_str(), 0700) == 0) {
      PCACHE_TRY(SyncDirectory(parent));
    } else if (errno != EEXIST) {
      return FailedOn("create directory", made.native());
    }
  }
  return {};
}

Result<std::vector<std::string>> Disk::List(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) return FailErrno(error.value(), "list " + path);
  return names;
}

Result<UniqueFd> Disk::Lock(const std::string& path) {
  UniqueFd fd = PCACHE_TRY(OpenPath(path, O_RDWR | O_CREAT | O_NOFOLLOW));
  if (::flock(fd.get(), LOCK_EX | LOCK_NB) == 0) return fd;
  if (errno == EWOULDBLOCK) return Fail(Code::kWouldBlock, "{} is locked", path);
  return FailedOn("lock", path);
}

Result<Disk::Space> Disk::Measure(const std::string& path) {
  struct statfs system{};
  struct stat status{};
  if (::statfs(path.c_str(), &system) != 0 || ::stat(path.c_str(), &status) != 0) {
    return FailedOn("measure", path);
  }
  const auto unit = static_cast<uint64_t>(system.f_frsize);
  return Space{.total_bytes = system.f_blocks * unit,
               .free_bytes = system.f_bavail * unit,
               .device = status.st_dev,
               .memory = system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC};
}

Status Disk::ReadTogether(std::span<const File::Pages> all) {
  std::vector<RingRead> reads;
  reads.reserve(all.size());
  for (const File::Pages& pages : all) {
    reads.push_back({pages.file->DescriptorFor(pages), pages.offset, pages.out});
  }
  PCACHE_TRY(ReadThroughRing(reads));
  for (size_t i = 0; i < all.size(); ++i) {
    if (std::cmp_less(reads[i].result, all[i].needed)) PCACHE_TRY(all[i].file->ReadPages(all[i]));
  }
  return {};
}

uint64_t Disk::BootId() {
  std::array<char, 64> text{};
  const auto fd = OpenPath("/proc/sys/kernel/random/boot_id", O_RDONLY);
  const ssize_t count = fd ? ::read(fd->get(), text.data(), text.size()) : 0;
  // Where the kernel will not say, every start must count as a new boot.
  return (count > 0 ? Hash64({text.data(), static_cast<size_t>(count)}) : Random64()) | 1;
}

}  // namespace pcache::worker
