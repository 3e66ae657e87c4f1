#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace pcache::dataset {

// Bytes that may outgrow memory. The latest are in a buffer, and the rest in a nameless file that
// is made when it is needed. After a write fails, status() and every read say so.
class Spool {
 public:
  explicit Spool(std::string directory) : directory_(std::move(directory)) {}

  [[nodiscard]] uint64_t size() const { return written_ + tail_.size(); }
  [[nodiscard]] const Status& status() const { return status_; }

  void Append(std::string_view bytes);
  // These three stay within size().
  void Overwrite(uint64_t offset, std::string_view bytes);
  void Truncate(uint64_t size);
  [[nodiscard]] Status Read(uint64_t offset, ByteBuffer out) const;

  // Puts everything in the file, and gives that up. Not after Truncate.
  [[nodiscard]] Result<UniqueFd> TakeFile() &&;

 private:
  void Flush();
  [[nodiscard]] Status Write(uint64_t offset, std::string_view bytes);

  std::string directory_;
  UniqueFd file_;
  uint64_t written_ = 0;
  std::string tail_;
  Status status_;
};

// Reads a range of a spool, which must outlive it, from start to end.
class SpoolReader {
 public:
  SpoolReader(const Spool& spool, ByteRange range, size_t buffer_bytes = 64 * kKiB)
      : spool_(&spool), unread_(range), buffer_bytes_(buffer_bytes) {}

  [[nodiscard]] uint64_t remaining() const { return unread_.length + buffer_.size() - taken_; }

  // Exactly `size` bytes, of those remaining. They are valid until the next call.
  [[nodiscard]] Result<std::string_view> Take(size_t size);

 private:
  const Spool* spool_;
  ByteRange unread_;
  size_t buffer_bytes_;
  std::string buffer_;
  size_t taken_ = 0;
};

}  // namespace pcache::dataset
