#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "base/unique_fd.h"
#include "worker/memory.h"

// Every system call that the worker makes on its files. These classes do the real thing; tests
// derive from them to fail, hang and lose unsynced writes. All methods are thread-safe.
namespace pcache::worker {

class File {
 public:
  struct Usage {
    uint64_t size = 0;
    uint64_t allocated = 0;
  };
  enum class Wait : uint8_t { kNo, kYes };

  // A read whose offset, length and address are all whole pages.
  struct Pages {
    File* file = nullptr;
    uint64_t offset = 0;
    ByteBuffer out;
    size_t needed = 0;    // The file may end after so many.
    bool direct = false;  // Past the page cache, if the file system can.
  };

  File(UniqueFd fd, std::string path);
  File(File&&) noexcept;
  virtual ~File();

  // Fills up to three buffers in order. Fails with kCorrupt if the file ends first and, given
  // Wait::kNo, with kWouldBlock if the kernel would have to go to the device.
  [[nodiscard]] virtual Status Read(uint64_t offset, std::span<const ByteBuffer> parts, Wait wait);
  [[nodiscard]] virtual Status ReadPages(const Pages& pages);
  // Whether the page cache has that byte. Never waits, starts no read, and any doubt is a yes.
  [[nodiscard]] virtual bool IsInMemory(uint64_t offset);
  // The same for a whole range within one chunk, but any doubt is a no.
  [[nodiscard]] virtual bool IsAllInMemory(ByteRange range);
  [[nodiscard]] virtual Status Write(uint64_t offset, ByteView bytes);
  // Makes the contents and size durable, but not the name.
  [[nodiscard]] virtual Status Sync();
  // A hint, which promises nothing.
  virtual void StartWriteback(ByteRange range);
  [[nodiscard]] virtual Status Punch(ByteRange range);
  [[nodiscard]] virtual Status Truncate(uint64_t size);
  [[nodiscard]] virtual Result<Usage> Measure();

  [[nodiscard]] Status ReadInto(uint64_t offset, ByteBuffer out) {
    return Read(offset, {&out, 1}, Wait::kYes);
  }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const UniqueFd& descriptor() const { return fd_; }

 private:
  friend class Disk;
  struct OtherViews;

  [[nodiscard]] std::unexpected<Error> Failed(std::string_view verb) const;
  [[nodiscard]] std::optional<bool> AskIfInMemory(ByteRange range);
  [[nodiscard]] int DescriptorFor(const Pages& pages);

  UniqueFd fd_;
  std::string path_;
  std::unique_ptr<OtherViews> views_;
};

class Disk {
 public:
  struct Space {
    uint64_t total_bytes = 0;
    uint64_t free_bytes = 0;
    uint64_t device = 0;
    bool memory = false;  // The contents vanish with the power.
  };
  enum class Create : uint8_t { kNo, kIfMissing };

  virtual ~Disk() = default;

  [[nodiscard]] virtual Result<std::unique_ptr<File>> Open(const std::string& path, Create create);
  [[nodiscard]] virtual Result<UniqueFd> OpenReadOnly(const std::string& path);
  // Succeeds if the file is already gone.
  [[nodiscard]] virtual Status Remove(const std::string& path);
  [[nodiscard]] virtual Status Rename(const std::string& from, const std::string& to);
  // Makes the names in a directory durable.
  [[nodiscard]] virtual Status SyncDirectory(const std::string& path);
  // Makes the directory, for its owner alone, and any missing parents, all durably.
  [[nodiscard]] virtual Status MakeDirectory(const std::string& path);
  [[nodiscard]] virtual Result<std::vector<std::string>> List(const std::string& path);
  // Holds a lock until the descriptor is closed. Fails with kWouldBlock if someone else has it.
  [[nodiscard]] virtual Result<UniqueFd> Lock(const std::string& path);
  [[nodiscard]] virtual Result<Space> Measure(const std::string& path);
  // File::ReadPages for all of them at once. Fails with kUnsupported if there is no io_uring.
  [[nodiscard]] virtual Status ReadTogether(std::span<const File::Pages> all);
  [[nodiscard]] virtual Memory MeasureMemory() { return worker::MeasureMemory(); }
  // Never 0, and changes whenever unsynced writes may have been lost.
  [[nodiscard]] virtual uint64_t BootId();
};

}  // namespace pcache::worker
