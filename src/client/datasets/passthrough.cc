#include "client/datasets/passthrough.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "base/cancel.h"

namespace pcache::client {
namespace {

// An open waits for at most about a second of a disk.
constexpr uint64_t kMaxBytesCheckedAtOpen = kGiB;
constexpr size_t kMaxQueuedFileChecks = 16;

}  // namespace

Passthrough::Passthrough(const dataset::Manifest& manifest, Supply& supply)
    : manifest_(manifest), supply_(supply), checker_("pcache-check", 1, kMaxQueuedFileChecks) {}

Result<std::unique_ptr<Descriptor>> Passthrough::Borrow(dataset::FileIndex file, Lend lend) {
  const auto unchecked = [] { return Fail(Code::kNotCached, "it has not passed its check"); };
  const dataset::Location location = PCACHE_TRY(manifest_.Locate(file));
  if (location.size < kMinLentBytes ||
      PCACHE_TRY(manifest_.GetObject(location.object)).size != location.size) {
    return Fail(Code::kNotCached, "it is not an object of its own");
  }
  std::unique_ptr<Descriptor> lent = PCACHE_TRY(supply_.Borrow(location.object, lend));
  struct stat status{};
  if (fstat(lent->fd(), &status) != 0) return FailErrno(errno, "examine a cache file");
  const Duration changed =
      std::chrono::seconds(status.st_ctim.tv_sec) + Duration(status.st_ctim.tv_nsec);
  const Stamp stamp{status.st_dev, status.st_ino, changed.count()};

  std::unique_lock lock(mutex_);
  Verdict& verdict = verdicts_[file];
  if (verdict.stamp == stamp) {
    if (verdict.sound) return lent;
    return unchecked();
  }
  verdict = {.stamp = stamp};
  lock.unlock();

  if (location.size <= kMaxBytesCheckedAtOpen) {
    if (Check(file, *lent, stamp)) return lent;
  } else if (!checker_.TrySubmit([this, file, stamp, lent = std::move(lent)] {
               std::ignore = Check(file, *lent, stamp);
             })) {
    lock.lock();
    verdicts_.erase(file);
  }
  return unchecked();
}

Status Passthrough::Check(dataset::FileIndex file, const Descriptor& lent, const Stamp& stamp) {
  Status checked = CheckPieces(file, lent.fd());
  const std::scoped_lock lock(mutex_);
  if (checked) verdicts_[file] = {.stamp = stamp, .sound = true};
  if (Is(checked, Code::kInterrupted)) verdicts_.erase(file);
  return checked;
}

// Damage is left for an ordinary read to repair or report.
Status Passthrough::CheckPieces(dataset::FileIndex file, int fd) const {
  const uint64_t size = PCACHE_TRY(manifest_.Locate(file)).size;
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(dataset::kPieceBytes);
  for (uint64_t start = 0; start < size; start += dataset::kPieceBytes) {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    const ByteBuffer piece(buffer.get(), std::min(dataset::kPieceBytes, size - start));
    const uint64_t hash = PCACHE_TRY(manifest_.GetPieceHash(file, start / dataset::kPieceBytes));
    if (pread(fd, piece.data(), piece.size(), static_cast<off_t>(start)) != std::ssize(piece) ||
        dataset::HashOfPiece(piece) != hash) {
      return Fail(Code::kCorrupt, "it is damaged at byte {}", start);
    }
  }
  return {};
}

}  // namespace pcache::client
