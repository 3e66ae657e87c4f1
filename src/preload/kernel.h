#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "base/bytes.h"

// The library's own system calls. They go round the C library's wrappers, which this or another
// preloaded library may have replaced, and in which a thread can be cancelled.
namespace pcache::preload {

// Names an inode.
struct FileId {
  dev_t device = 0;
  uint64_t inode = 0;

  [[nodiscard]] uint64_t Hash() const {
    const uint64_t product = (inode ^ (device << 40)) * 0x9e3779b97f4a7c15;
    return product ^ (product >> 32);
  }
  bool operator==(const FileId&) const = default;
};

// A C string that needs no allocation. It is as long as the name of a memfd can be.
class ShortText {
 public:
  static constexpr size_t kCapacity = 249;

  ShortText() { bytes_[0] = '\0'; }
  explicit ShortText(std::string_view text) : ShortText() { Append(text); }

  // What does not fit spoils the whole text, which then stays empty.
  ShortText& Append(std::string_view text);
  ShortText& AppendNumber(uint64_t number, int base = 10);

  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] const char* c_str() const { return bytes_.data(); }
  [[nodiscard]] std::string_view view() const { return {bytes_.data(), size_}; }

 private:
  std::array<char, kCapacity + 1> bytes_;
  uint8_t size_ = 0;
  bool spoiled_ = false;
};

// Owns a descriptor, and never for longer than one call of the program's.
class Descriptor {
 public:
  Descriptor() = default;
  // A negative result of a system call gives an empty one.
  explicit Descriptor(long fd) : fd_(static_cast<int>(fd)) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.Release()) {}
  ~Descriptor() {
    if (fd_ >= 0) syscall(SYS_close, fd_);
  }

  [[nodiscard]] static Descriptor Open(int directory, const char* path, int flags) {
    return Descriptor(syscall(SYS_openat, directory, path, flags | O_CLOEXEC));
  }

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  [[nodiscard]] int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

// Owns a mapping.
class Mapping {
 public:
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  ~Mapping();

  // Touching it raises SIGBUS if the file cannot be read.
  [[nodiscard]] static std::optional<Mapping> Share(const Descriptor& file, uint64_t size);
  // Reads the file into private memory.
  [[nodiscard]] static std::optional<Mapping> Copy(const Descriptor& file, uint64_t size);

  // Brings in every page. False if one cannot be read, or if Linux is older than 5.14.
  [[nodiscard]] bool Populate() const;
  [[nodiscard]] ByteView bytes() const { return bytes_; }

 private:
  explicit Mapping(ByteBuffer bytes) : bytes_(bytes) {}
  static std::optional<Mapping> Make(uint64_t size, int protection, int flags, int fd);

  ByteBuffer bytes_;
};

// An empty path means `directory` itself. These follow symbolic links.
[[nodiscard]] std::optional<struct stat> StatAt(int directory, const char* path);
// Makes no network file system refresh its attributes.
[[nodiscard]] std::optional<FileId> IdentifyDirectory(int directory, const char* path);

// The descriptor's own entry in /proc, and where that leads; empty if it cannot be told.
[[nodiscard]] ShortText ProcPathOf(int fd);
[[nodiscard]] ShortText PathOf(int fd);

// Coarse, monotonic, and without a system call.
[[nodiscard]] int64_t NowMilliseconds();

}  // namespace pcache::preload
