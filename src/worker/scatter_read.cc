#include "worker/scatter_read.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "worker/layout.h"

namespace pcache::worker {
namespace {

// Enough for a deep queue, and for the pages around 256 files of 16 KiB.
constexpr size_t kMaxVolleyBytes = 8 * kMiB;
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

Status FireOnThreads(Drive& drive, const std::shared_ptr<Volley>& volley, Duration patience) {
  std::vector<std::shared_ptr<Drive::Call>> calls;
  for (size_t first = 0; first < std::min(kThreadsWithoutRing, volley->pages.size()); ++first) {
    calls.push_back(PCACHE_TRY(drive.Detach([volley, first]() -> Status {
      for (size_t i = first; i < volley->pages.size(); i += kThreadsWithoutRing) {
        PCACHE_TRY(volley->pages[i].file->ReadPages(volley->pages[i]));
      }
      return {};
    })));
  }
  for (const auto& call : calls) PCACHE_TRY(drive.Await(*call, patience));
  return {};
}

Status ReadFromDisk(Drive& drive, PageCache& page_cache, std::span<const Scattered* const> ranges,
                    size_t bytes, Duration patience) {
  const auto volley = std::make_shared<Volley>();
  volley->buffer = PCACHE_TRY(page_cache.demand_buffers.Take(bytes, kVolleyBufferWait));
  std::byte* next = volley->buffer.get();
  for (const Scattered* range : ranges) {
    const ByteRange around = PagesAround(*range);
    const bool direct = !page_cache.Admits(range->file->history, range->file_bytes);
    if (direct) page_cache.NoteBypass(range->file->history, range->out.size());
    volley->files.push_back(range->file);
    volley->pages.push_back({.offset = around.offset,
                             .out = {std::exchange(next, next + around.length), around.length},
                             .needed = range->offset + range->out.size() - around.offset,
                             .direct = direct});
  }

  Status read =
      drive.RunDetached(patience, [&drive, volley] { return FireThroughRing(drive, *volley); });
  const bool by_ring = !Is(read, Code::kUnsupported) || volley->open.size() < ranges.size();
  PCACHE_TRY(by_ring ? std::move(read) : FireOnThreads(drive, volley, patience));
  for (size_t i = 0; i < ranges.size(); ++i) {
    const ByteBuffer out = ranges[i]->out;
    const File::Pages& pages = volley->pages[i];
    std::memcpy(out.data(), &pages.out[pages.needed - out.size()], out.size());
    if (by_ring) page_cache.ring_bytes += out.size();
    if (pages.direct) page_cache.direct_bytes += out.size();
  }
  return {};
}

}  // namespace

Status ReadScattered(Drive& drive, PageCache& page_cache, std::span<const Scattered> ranges,
                     Duration patience) {
  const InHop hop(Hop::kDisk);
  std::vector<const Scattered*> waiting;
  size_t waiting_bytes = 0;
  for (const Scattered& range : ranges) {
    const std::shared_ptr<File> open = PCACHE_TRY(drive.OpenWithin(*range.file, patience));
    if (open && open->IsInMemory(range.offset + range.out.size() - 1) &&
        open->Read(range.offset, {&range.out, 1}, File::Wait::kNo)) {
      continue;
    }
    const size_t bytes = PagesAround(range).length;
    if (!waiting.empty() && waiting_bytes + bytes > kMaxVolleyBytes) {
      PCACHE_TRY(
          ReadFromDisk(drive, page_cache, waiting, std::exchange(waiting_bytes, 0), patience));
      waiting.clear();
    }
    waiting.push_back(&range);
    waiting_bytes += bytes;
  }
  return waiting.empty() ? Status()
                         : ReadFromDisk(drive, page_cache, waiting, waiting_bytes, patience);
}

}  // namespace pcache::worker
