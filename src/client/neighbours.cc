#include "client/neighbours.h"

#include "base/cancel.h"
#include "client/reader.h"
#include "rpc/content.h"

namespace pcache::client {
namespace {

constexpr size_t kTrackedDirectories = 16'384;
constexpr size_t kGuessingThreads = 2;

// Each miss in a directory doubles the credit. A request costs as much as some bytes do.
constexpr uint64_t kFirstCreditBytes = 16 * kMiB;
constexpr uint32_t kMaxCreditDoublings = 6;
constexpr uint64_t kRequestCostBytes = 32 * kKiB;

// After this many directories have been read through, one miss in the next is enough.
constexpr uint32_t kDirectoriesToConvince = 4;

constexpr Duration kFullQueuePause = 20ms;
constexpr int kMaxFruitlessOffers = 25;
constexpr Duration kRestAfterWholeDirectory = 30s;

}  // namespace

Neighbours::Neighbours(Metadata& metadata, rpc::Channel& worker)
    : metadata_(metadata),
      worker_(worker),
      directories_(kTrackedDirectories),
      pool_("neighbours", kGuessingThreads, 1024) {}

void Neighbours::NoteMiss(const NodeRef& file) {
  const std::scoped_lock lock(mutex_);
  Progress* progress = directories_.Find(file.parent);
  if (progress == nullptr) progress = &directories_.Put(file.parent, {.after = file.name});
  if (++progress->misses == 2) ++busy_directories_;
  const bool convinced = progress->misses > 1 || busy_directories_ >= kDirectoriesToConvince;
  if (!convinced || progress->running || Now() < progress->resume_at) return;
  progress->running = pool_.TrySubmit(
      [this, directory = file.parent, start = *progress] { Fetch(directory, start); });
}

void Neighbours::Fetch(Ino directory, Progress progress) {
  uint64_t credit_bytes = kFirstCreditBytes << std::min(progress.misses - 1, kMaxCreditDoublings);
  while (credit_bytes > 0 && Now() >= progress.resume_at) {
    // A guess that fails costs nothing, but is not worth repeating soon.
    if (!FetchPage(directory, progress, credit_bytes))
      progress.resume_at = Now() + kRestAfterWholeDirectory;
  }
  const std::scoped_lock lock(mutex_);
  directories_.Put(directory, std::move(progress));
}

Status Neighbours::FetchPage(Ino directory, Progress& progress, uint64_t& credit_bytes) {
  const auto page = PCACHE_TRY(metadata_.ReadDirectory({.ino = directory}, progress.after));
  pb::FetchBlobsRequest request;
  request.set_purpose(pb::FetchBlobsRequest::GUESS);
  for (const Metadata::Entry& entry : page.entries) {
    if (credit_bytes == 0) break;
    const pb::Content& content = entry.node->inode.content();
    const bool wanted =
        content.size() > 0 && content.size() <= kSmallFileBytes && rpc::IsWholeObject(content);
    if (wanted) AddFetchRange(request, content.base(), {0, content.size()});
    credit_bytes -= std::min(credit_bytes, kRequestCostBytes + (wanted ? content.size() : 0));
    progress.after = entry.name;
  }
  if (credit_bytes > 0 && !page.more) {
    progress.after.clear();
    if (progress.wrapped) progress.resume_at = Now() + kRestAfterWholeDirectory;
    progress.wrapped = !progress.wrapped;
  }
  return Offer(std::move(request));
}

Status Neighbours::Offer(pb::FetchBlobsRequest request) {
  for (int fruitless = 0; !request.ranges().empty();) {
    const auto accepted =
        static_cast<int>(PCACHE_TRY(worker_.Call(rpc::kFetchBlobs, request)).accepted());
    if (accepted >= request.ranges_size()) break;
    request.mutable_ranges()->DeleteSubrange(0, accepted);
    fruitless = accepted > 0 ? 0 : fruitless + 1;
    if (fruitless > kMaxFruitlessOffers)
      return Fail(Code::kNoSpace, "the cache has no room for guesses");
    PCACHE_TRY(SleepFor(kFullQueuePause));
  }
  return {};
}

}  // namespace pcache::client
