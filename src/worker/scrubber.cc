#include "worker/scrubber.h"

#include <algorithm>

namespace pcache::worker {
namespace {

// A terabyte in a day and a half, at about 1% of what an NVMe disk can do.
constexpr uint64_t kScrubBytesPerSecond = 8 * kMiB;
// A small blob costs a seek, whatever its size.
constexpr uint64_t kScrubMinCost = 16 * kKiB;
constexpr size_t kMaxExpedited = 4096;

}  // namespace

Scrubber::Scrubber(Volume& volume, Duration pause)
    : volume_(volume),
      pause_(pause),
      resume_at_(Now() + pause),
      thread_("pcache-scrub", [this] { return Step(); }) {}

void Scrubber::Expedite(BlobId id) {
  {
    const std::scoped_lock lock(mutex_);
    if (expedited_.size() < kMaxExpedited) expedited_.insert(id);
  }
  thread_.Wake();
}

BlobId Scrubber::NextExpedited() {
  const std::scoped_lock lock(mutex_);
  return expedited_.empty() ? BlobId() : *expedited_.begin();
}

Duration Scrubber::Step() {
  if (const BlobId id = NextExpedited()) {
    std::ignore = volume_.VerifyAll(id);  // It stays unverified, and so is not lent.
    const std::scoped_lock lock(mutex_);
    expedited_.erase(id);
    return 0s;
  }
  if (const Duration left = resume_at_ - Now(); left > 0s) return left;
  if (!current_) {
    current_ = volume_.healthy() ? volume_.NextBlob(cursor_) : BlobId();
    offset_ = 0;
  }
  if (!current_) {
    if (volume_.healthy()) cursor_ = 0;
    resume_at_ = Now() + pause_;
    return pause_;
  }
  const ByteRange checked = volume_.VerifyNext(current_, offset_).value_or(ByteRange());
  if (checked.length == 0) {
    current_ = {};
    return 0s;
  }
  offset_ = checked.end();
  scrubbed_bytes_ += checked.length;
  const Duration rest =
      Duration(1s) * std::max(checked.length, kScrubMinCost) / kScrubBytesPerSecond;
  resume_at_ = Now() + rest;
  return rest;
}

}  // namespace pcache::worker
