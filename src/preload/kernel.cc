#include "preload/kernel.h"

#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <charconv>
#include <ctime>

namespace pcache::preload {
namespace {

constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older headers lack.

}  // namespace

ShortText& ShortText::Append(std::string_view text) {
  spoiled_ = spoiled_ || text.size() > kCapacity - size_;
  size_ = spoiled_ ? 0 : size_ + text.copy(&bytes_[size_], text.size());
  bytes_[size_] = '\0';
  return *this;
}

ShortText& ShortText::AppendNumber(uint64_t number, int base) {
  std::array<char, 20> digits;
  return Append({digits.begin(), std::to_chars(digits.begin(), digits.end(), number, base).ptr});
}

Mapping::~Mapping() {
  if (!bytes_.empty()) syscall(SYS_munmap, bytes_.data(), bytes_.size());
}

std::optional<Mapping> Mapping::Make(uint64_t size, int protection, int flags, int fd) {
  const long address = syscall(SYS_mmap, nullptr, size, long{protection}, long{flags}, fd, 0L);
  if (address == -1) return std::nullopt;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return Mapping({reinterpret_cast<std::byte*>(address), size});
}

std::optional<Mapping> Mapping::Share(const Descriptor& file, uint64_t size) {
  return Make(size, PROT_READ, MAP_SHARED, file.get());
}

std::optional<Mapping> Mapping::Copy(const Descriptor& file, uint64_t size) {
  std::optional<Mapping> copy = Make(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  if (!copy) return std::nullopt;
  for (ByteBuffer rest = copy->bytes_; !rest.empty();) {
    const long count = syscall(SYS_read, file.get(), rest.data(), rest.size());
    if (count <= 0) return std::nullopt;
    rest = rest.subspan(count);
  }
  return copy;
}

bool Mapping::Populate() const {
  return syscall(SYS_madvise, bytes_.data(), bytes_.size(), kPopulateRead) == 0;
}

std::optional<struct stat> StatAt(int directory, const char* path) {
  struct stat status;
  const long result = *path == '\0' ? syscall(SYS_fstat, directory, &status)
                                    : syscall(SYS_newfstatat, directory, path, &status, 0);
  if (result != 0) return std::nullopt;
  return status;
}

std::optional<FileId> IdentifyDirectory(int directory, const char* path) {
  struct statx status;
  if (syscall(SYS_statx, directory, path, AT_EMPTY_PATH, STATX_TYPE | STATX_INO, &status) != 0 ||
      !S_ISDIR(status.stx_mode)) {
    return std::nullopt;
  }
  return FileId{makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino};
}

ShortText ProcPathOf(int fd) { return ShortText("/proc/thread-self/fd/").AppendNumber(fd); }

ShortText PathOf(int fd) {
  std::array<char, ShortText::kCapacity + 1> target;
  const long size =
      syscall(SYS_readlinkat, AT_FDCWD, ProcPathOf(fd).c_str(), target.data(), target.size());
  return size < 0 ? ShortText() : ShortText(std::string_view(target.data(), size));
}

int64_t NowMilliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return (now.tv_sec * 1000) + (now.tv_nsec / 1'000'000);
}

}  // namespace pcache::preload
