#include "dataset/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace pcache::dataset {
namespace {

constexpr size_t kTailBytes = 256 * kKiB;

Result<UniqueFd> OpenNameless(const std::string& directory) {
  UniqueFd file(::open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (file) return file;
  // Not every file system can make a file without a name.
  std::string path = directory + "/pcache-scratch-XXXXXX";
  file.Reset(::mkostemp(path.data(), O_CLOEXEC));
  if (!file || ::unlink(path.c_str()) != 0) {
    const int error = errno;
    return FailErrno(error, fmt::format("make a scratch file in {}", directory));
  }
  return file;
}

}  // namespace

void Spool::Append(std::string_view bytes) {
  tail_.append(bytes);
  if (tail_.size() >= kTailBytes) Flush();
}

void Spool::Overwrite(uint64_t offset, std::string_view bytes) {
  PCACHE_CHECK(offset + bytes.size() <= size());
  const size_t in_file = std::min(bytes.size(), written_ - std::min(offset, written_));
  if (in_file > 0 && status_) status_ = Write(offset, bytes.substr(0, in_file));
  if (in_file < bytes.size()) {
    bytes.copy(tail_.data() + (offset + in_file - written_), bytes.size() - in_file, in_file);
  }
}

void Spool::Truncate(uint64_t size) {
  written_ = std::min(written_, size);
  tail_.resize(size - written_);
}

Status Spool::Read(uint64_t offset, ByteBuffer out) const {
  PCACHE_CHECK(offset + out.size() <= size());
  if (!status_) return status_;
  while (!out.empty() && offset < written_) {
    const ssize_t count =
        ::pread(file_.get(), out.data(), std::min(out.size(), written_ - offset), offset);
    const int error = count == 0 ? EIO : errno;
    if (count < 0 && error == EINTR) continue;
    if (count <= 0) return FailErrno(error, fmt::format("read a scratch file in {}", directory_));
    offset += count;
    out = out.subspan(count);
  }
  if (!out.empty()) std::memcpy(out.data(), tail_.data() + (offset - written_), out.size());
  return {};
}

Result<UniqueFd> Spool::TakeFile() && {
  Flush();
  PCACHE_TRY(status_);
  return std::move(file_);
}

void Spool::Flush() {
  if (status_) status_ = Write(written_, tail_);
  written_ += tail_.size();
  tail_.clear();
}

Status Spool::Write(uint64_t offset, std::string_view bytes) {
  if (!file_) file_ = PCACHE_TRY(OpenNameless(directory_));
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(file_.get(), bytes.data(), bytes.size(), offset);
    const int error = errno;
    if (count < 0 && error == EINTR) continue;
    if (count < 0) return FailErrno(error, fmt::format("write a scratch file in {}", directory_));
    offset += count;
    bytes.remove_prefix(count);
  }
  return {};
}

Result<std::string_view> SpoolReader::Take(size_t size) {
  PCACHE_CHECK(size <= remaining());
  if (size > buffer_.size() - taken_) {
    buffer_.erase(0, std::exchange(taken_, 0));
    const size_t kept = buffer_.size();
    const size_t more = std::min(unread_.length, std::max(size, buffer_bytes_) - kept);
    buffer_.resize(kept + more);
    PCACHE_TRY(spool_->Read(unread_.offset, AsBuffer(buffer_).subspan(kept)));
    unread_ = {unread_.offset + more, unread_.length - more};
  }
  taken_ += size;
  return std::string_view(buffer_).substr(taken_ - size, size);
}

}  // namespace pcache::dataset
