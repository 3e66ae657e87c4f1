#include "worker/scatter_read.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <vector>

#include "worker/layout.h"

namespace pcache::worker {
namespace {

// The disk works on some volleys while the bytes of another are copied out.
constexpr size_t kMaxVolleyBytes = 2 * kMiB;
constexpr size_t kVolleysInFlight = 4;
constexpr size_t kThreadsWithoutRing = 16;
constexpr Duration kVolleyBufferWait = 1s;

ByteRange PagesAround(const Scattered& range) {
  const uint64_t start = RoundDown(range.offset, kPageBytes);
  return {start, RoundUp(range.offset + range.out.size(), kPageBytes) - start};
}

// Reads that go to the disk together. It owns all that they use, since they may outlive the caller.
struct Volley {
  rpc::PayloadPool::Buffer buffer;
  std::vector<DataFilePtr> files;
  std::vector<File::Pages> pages;
  std::vector<std::shared_ptr<File>> open;
};

Status FireThroughRing(Drive& drive, Volley& volley) {
  for (size_t i = 0; i < volley.pages.size(); ++i) {
    volley.pages[i].file = volley.open.emplace_back(PCACHE_TRY(drive.Open(*volley.files[i]))).get();
  }
  return drive.disk().ReadTogether(volley.pages);
}

// The ranges of one batch that are not in memory.
class Volleys {
 public:
  Volleys(Drive& drive, PageCache& page_cache, Duration patience)
      : drive_(drive), page_cache_(page_cache), patience_(patience) {}

  [[nodiscard]] Status Add(const Scattered& range) {
    const size_t bytes = PagesAround(range).length;
    if (waiting_bytes_ + bytes > kMaxVolleyBytes) PCACHE_TRY(Fire());
    waiting_.push_back(&range);
    waiting_bytes_ += bytes;
    return {};
  }

  [[nodiscard]] Status Finish() {
    PCACHE_TRY(Fire());
    while (!flying_.empty()) PCACHE_TRY(LandOldest());
    return {};
  }

 private:
  struct Flying {
    std::vector<const Scattered*> ranges;
    std::shared_ptr<Volley> volley;
    std::shared_ptr<Drive::Call> call;
  };

  // Batches that held one buffer while they waited for another could all wait for each other.
  Result<rpc::PayloadPool::Buffer> TakeBuffer() {
    while (!flying_.empty()) {
      if (flying_.size() < kVolleysInFlight) {
        if (auto buffer = drive_.demand_buffers().Take(waiting_bytes_, 0s)) return buffer;
      }
      PCACHE_TRY(LandOldest());
    }
    return drive_.demand_buffers().Take(waiting_bytes_, kVolleyBufferWait);
  }

  Status Fire() {
    if (waiting_.empty()) return {};
    const auto volley = std::make_shared<Volley>();
    volley->buffer = PCACHE_TRY(TakeBuffer());
    std::byte* next = volley->buffer.get();
    for (const Scattered* range : waiting_) {
      const ByteRange around = PagesAround(*range);
      const bool direct = !page_cache_.Admits(range->file->history, range->file_bytes);
      if (direct) page_cache_.NoteBypass(range->file->history, range->out.size());
      volley->files.push_back(range->file);
      volley->pages.push_back({.offset = around.offset,
                               .out = {std::exchange(next, next + around.length), around.length},
                               .needed = range->offset + range->out.size() - around.offset,
                               .direct = direct});
    }
    auto call = PCACHE_TRY(
        drive_.Detach([&drive = drive_, volley] { return FireThroughRing(drive, *volley); }));
    flying_.push_back({std::exchange(waiting_, {}), volley, std::move(call)});
    waiting_bytes_ = 0;
    return {};
  }

  Status FireOnThreads(const std::shared_ptr<Volley>& volley) {
    std::vector<std::shared_ptr<Drive::Call>> calls;
    for (size_t first = 0; first < std::min(kThreadsWithoutRing, volley->pages.size()); ++first) {
      calls.push_back(PCACHE_TRY(drive_.Detach([volley, first]() -> Status {
        for (size_t i = first; i < volley->pages.size(); i += kThreadsWithoutRing) {
          PCACHE_TRY(volley->pages[i].file->ReadPages(volley->pages[i]));
        }
        return {};
      })));
    }
    for (const auto& call : calls) PCACHE_TRY(drive_.Await(*call, patience_));
    return {};
  }

  Status LandOldest() {
    const auto& [ranges, volley, call] = flying_.front();
    Status read = drive_.Await(*call, patience_);
    const bool by_ring = !Is(read, Code::kUnsupported) || volley->open.size() < ranges.size();
    PCACHE_TRY(by_ring ? std::move(read) : FireOnThreads(volley));
    for (size_t i = 0; i < ranges.size(); ++i) {
      const ByteBuffer out = ranges[i]->out;
      const File::Pages& pages = volley->pages[i];
      std::memcpy(out.data(), &pages.out[pages.needed - out.size()], out.size());
      if (by_ring) page_cache_.ring_bytes += out.size();
      if (pages.direct) page_cache_.direct_bytes += out.size();
    }
    flying_.pop_front();
    return {};
  }

  Drive& drive_;
  PageCache& page_cache_;
  const Duration patience_;
  std::vector<const Scattered*> waiting_;
  size_t waiting_bytes_ = 0;
  std::deque<Flying> flying_;
};

}  // namespace

Status ReadScattered(Drive& drive, PageCache& page_cache, std::span<const Scattered> ranges,
                     Duration patience) {
  const InHop hop(Hop::kDisk);
  Volleys volleys(drive, page_cache, patience);
  for (const Scattered& range : ranges) {
    const std::shared_ptr<File> open = PCACHE_TRY(drive.OpenWithin(*range.file, patience));
    const bool copied = open && open->IsInMemory(range.offset + range.out.size() - 1) &&
                        open->Read(range.offset, {&range.out, 1}, File::Wait::kNo);
    if (!copied) PCACHE_TRY(volleys.Add(range));
  }
  return volleys.Finish();
}

}  // namespace pcache::worker
