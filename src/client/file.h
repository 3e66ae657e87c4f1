#pragma once

#include <memory>

#include "base/bytes.h"
#include "base/result.h"
#include "client/types.h"

namespace pcache::client {

// A read-only local file with exactly a File's bytes as they were when it was borrowed. It stays
// intact until this is destroyed, which may be after the File but not after the Client.
class Descriptor {
 public:
  virtual ~Descriptor() = default;

  [[nodiscard]] virtual int fd() const = 0;
};

enum class Lend : uint8_t {
  kAlways,
  // For a caller who can as well use File::Read, which is the better way to stream from a disk.
  // Fails with kWouldBlock if the file is not in memory, and would push other things out of it.
  kFromMemory,
};

// An open regular file. All of a client's Files for one inode see each other's writes at once, and
// keep working after it is renamed or unlinked. Thread-safe. Destruction commits what is left, but
// only Flush and Sync can report a failure.
class File {
 public:
  virtual ~File() = default;

  // Returns the count, which is short only at the end of the file. Fails with kStale if the object
  // was replaced outside and the bytes that this File needs are not cached.
  [[nodiscard]] virtual Result<size_t> Read(uint64_t offset, ByteBuffer out) = 0;

  // Writes everything or nothing. Other clients see it within seconds.
  [[nodiscard]] virtual Status Write(uint64_t offset, ByteView bytes) = 0;
  [[nodiscard]] virtual Status Truncate(uint64_t size) = 0;
  // Grows the file to at least `size`. No space is reserved.
  [[nodiscard]] virtual Status Extend(uint64_t size) = 0;
  [[nodiscard]] virtual Status PunchHole(ByteRange range) = 0;

  // For close: the writes are visible everywhere and survive the death of any process.
  [[nodiscard]] virtual Status Flush() = 0;
  // For fsync: they also survive a power failure.
  [[nodiscard]] virtual Status Sync() = 0;

  [[nodiscard]] virtual Result<Attributes> GetAttributes() = 0;

  // The first offset from `offset` on that is data, or that is a hole; the size if there is none.
  [[nodiscard]] virtual Result<uint64_t> Seek(uint64_t offset, bool data) = 0;

  // Fails quickly with kNotCached unless the file is large, wholly on this node and has no writer.
  [[nodiscard]] virtual Result<std::unique_ptr<Descriptor>> Borrow(Lend lend) = 0;
};

}  // namespace pcache::client
