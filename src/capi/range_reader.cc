#include "capi/range_reader.h"

#include <unistd.h>

#include <cerrno>

#include "base/cancel.h"

namespace pcache::capi {
namespace {

// No worker lends a smaller one: those share a file on disk with others.
constexpr uint64_t kSmallestLentFile = kMiB;
// A smaller one is over before reading ahead pays.
constexpr uint64_t kSmallestStreamedFile = 32 * kMiB;
// How soon a file that was not whole on this node is asked for again.
constexpr Duration kAskingPause = 1s;
// The size of a worker's largest request to the origin.
constexpr size_t kRangePartBytes = 8 * kMiB;
constexpr size_t kMaxHelpersOfRead = 15;

struct Part {
  pcache_range* range = nullptr;
  uint64_t offset = 0;
  ByteBuffer out;
  size_t count = 0;
};

std::vector<Part> CutIntoParts(std::span<pcache_range> ranges, uint64_t size) {
  std::vector<Part> parts;
  for (pcache_range& range : ranges) {
    range.count = 0;
    const ByteBuffer out(static_cast<std::byte*>(range.buffer),
                         std::min<uint64_t>(range.length, size - std::min(size, range.offset)));
    for (size_t at = 0; at < out.size(); at += kRangePartBytes) {
      parts.push_back(
          {&range, range.offset + at, out.subspan(at, std::min(kRangePartBytes, out.size() - at))});
    }
  }
  return parts;
}

// Not by a mapping: this copies as fast, and a failing disk is an error rather than SIGBUS.
bool ReadLentPart(const client::Descriptor& lent, Part& part) {
  for (part.count = 0; part.count < part.out.size();) {
    const ssize_t count = pread(lent.fd(), &part.out[part.count], part.out.size() - part.count,
                                static_cast<off_t>(part.offset + part.count));
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) part.count += static_cast<size_t>(count);
  }
  return true;
}

// Parts that the caller and its helpers take one by one. A helper may come after the caller has
// gone, and then finds none.
class SharedParts {
 public:
  SharedParts(client::File& file, std::span<Part> parts) : file_(file), left_(parts) {}

  void Work() {
    const CancelScope scope([this] { return failed_.load(); });
    std::unique_lock lock(mutex_);
    while (!left_.empty()) {
      Part& part = left_.front();
      left_ = left_.subspan(1);
      ++reading_;
      lock.unlock();
      const Status read = ReadPart(part);
      lock.lock();
      --reading_;
      if (!read) Abandon(read.error());
    }
    if (reading_ == 0) idle_.notify_all();
  }

  Status Finish() {
    std::unique_lock lock(mutex_);
    while (!idle_.wait_for(lock, kCancelPollInterval, [this] { return reading_ == 0; })) {
      lock.unlock();
      const bool cancelled = Cancelled();
      lock.lock();
      if (cancelled) Abandon({Code::kInterrupted, "interrupted"});
    }
    return outcome_;
  }

 private:
  Status ReadPart(Part& part) {
    try {
      if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
      part.count = PCACHE_TRY(file_.Read(part.offset, part.out));
      return {};
    } catch (const std::exception& exception) {
      return Fail(Code::kInternal, "{}", exception.what());
    }
  }

  void Abandon(Error cause) {
    if (!failed_.exchange(true)) outcome_ = std::unexpected(std::move(cause));
    left_ = {};
  }

  client::File& file_;
  std::atomic<bool> failed_ = false;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable idle_;
  std::span<Part> left_;
  size_t reading_ = 0;
  Status outcome_;
};

Status ReadParts(client::File& file, ThreadPool& helpers, std::span<Part> parts) {
  if (parts.empty()) return {};
  const auto shared = std::make_shared<SharedParts>(file, parts);
  try {
    for (size_t i = 0; i < std::min(parts.size() - 1, kMaxHelpersOfRead); ++i) {
      helpers.TrySubmit([shared] { shared->Work(); });
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  shared->Work();
  return shared->Finish();
}

}  // namespace

std::shared_ptr<client::Descriptor> RangeReader::Lent(const client::Attributes& now) {
  std::shared_ptr<client::Descriptor> lent;  // Returning one is a call, so it outlives the locks.
  {
    const std::scoped_lock lock(mutex_);
    if (lent_ && lent_version_ == now.data_version) return lent_;
    lent = std::move(lent_);
    if (now.size < kSmallestLentFile || Now() < next_asking_) return nullptr;
    next_asking_ = Now() + kAskingPause;
  }
  lent = file_
             .Borrow(now.size < kSmallestStreamedFile ? client::Lend::kAlways
                                                      : client::Lend::kFromMemory)
             .value_or(nullptr);
  if (!lent) return nullptr;
  const Result<client::Attributes> after = file_.GetAttributes();
  if (!after || after->data_version != now.data_version) return nullptr;
  const std::scoped_lock lock(mutex_);
  if (!lent_) {
    lent_ = lent;
    lent_version_ = now.data_version;
  }
  return lent;
}

Status RangeReader::Read(std::span<pcache_range> ranges) {
  const client::Attributes now = PCACHE_TRY(file_.GetAttributes());
  std::vector<Part> parts = CutIntoParts(ranges, now.size);
  std::span<Part> left = parts;
  if (const auto lent = parts.empty() ? nullptr : Lent(now)) {
    // What the disk fails to give, the worker can fetch again.
    while (!left.empty() && !Cancelled() && ReadLentPart(*lent, left.front()))
      left = left.subspan(1);
  }
  PCACHE_TRY(ReadParts(file_, helpers_, left));
  // If the file shrank meanwhile, a range ends with its first short part.
  for (const Part& part : parts) {
    if (part.range->offset + part.range->count == part.offset) part.range->count += part.count;
  }
  return {};
}

}  // namespace pcache::capi
