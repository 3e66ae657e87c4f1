#include "client/router/read_buffer.h"

#include <algorithm>

#include "base/cancel.h"

namespace pcache::client {
namespace {

constexpr uint64_t kBufferSliceBytes = kMiB;
// Sixteen stripes, and so about as many workers, of which half can be sending at once.
constexpr size_t kMaxBufferSlices = 128;
constexpr size_t kBufferThreads = 64;
constexpr size_t kMaxBufferStreams = 256;
// What nobody has read for this long has lost its reader.
constexpr Duration kBufferLifetime = 2s;
// A reader may also pause, to compute.
constexpr Duration kBufferStreamLifetime = 60s;

}  // namespace

ReadBuffer::ReadBuffer(cluster::PeerReader& peers, uint64_t memory_bytes)
    : peers_(peers),
      max_slices_(std::min<size_t>(memory_bytes / kBufferSliceBytes, kMaxBufferSlices)),
      threads_("pcache-ahead", kBufferThreads, kMaxBufferSlices) {}

void ReadBuffer::Expect(const pb::Blob& blob, ByteRange range) {
  if (range.offset >= blob.size()) return;
  const uint64_t end = range.offset + std::min(range.length, blob.size() - range.offset);
  const BlobId id = BlobId::FromBytes(blob.id());
  used_ = true;
  const std::scoped_lock lock(mutex_);
  const auto continued = std::ranges::find_if(streams_, [&](const Stream& stream) {
    return stream.id == id && stream.next <= range.offset && range.offset <= stream.end;
  });
  if (continued != streams_.end()) {
    continued->end = std::max(continued->end, end);
  } else if (streams_.size() < kMaxBufferStreams) {
    streams_.push_back({id, blob, range.offset, end, Now()});
  }
  Pump();
}

std::optional<bool> ReadBuffer::Take(BlobId id, uint64_t offset, ByteBuffer out) {
  if (!used_) return std::nullopt;
  const ByteRange range{offset, out.size()};
  std::unique_lock lock(mutex_);
  for (Stream& stream : streams_) {
    if (stream.id != id) continue;
    stream.read_at = Now();
    // The reader has overtaken it.
    if (offset <= stream.next && stream.next < range.end()) stream.next = range.end();
  }
  std::vector<SlicePtr> slices = SlicesOver(id, range);
  const auto overlap = [&](const Slice& slice) {
    const uint64_t start = std::max(offset, slice.range.offset);
    return ByteRange{start, std::min(range.end(), slice.range.end()) - start};
  };
  uint64_t covered = 0;
  for (const SlicePtr& slice : slices) covered += overlap(*slice).length;
  bool good = covered == range.length;
  bool missed = false;
  for (const SlicePtr& slice : slices) {
    const Awaiting awaiting(slice->trace);
    good = good && WaitUntil(slice->arrived, lock, Instant::max(), [&] { return slice->done; }) &&
           slice->good;
    missed |= slice->missed;
  }
  if (good) {
    lock.unlock();
    for (const SlicePtr& slice : slices) {
      const ByteRange part = overlap(*slice);
      std::copy_n(slice->room.get() + (part.offset - slice->range.offset), part.length,
                  out.subspan(part.offset - offset).begin());
    }
    lock.lock();
  }
  for (SlicePtr& slice : slices) {
    slice->taken_bytes += overlap(*slice).length;
    if (slice->taken_bytes >= slice->range.length && SliceAt(id, slice->range.offset) == slice) {
      slices_.erase({id, slice->range.end()});
    }
    // Every other owner lets go while it holds the mutex, so the count is exact.
    if (slice.use_count() == 1) spare_rooms_.push_back(std::move(slice->room));
    slice.reset();
  }
  KeepFrom(id, range.end());
  Pump();
  return good ? std::optional(missed) : std::nullopt;
}

ReadBuffer::SlicePtr ReadBuffer::SliceAt(BlobId id, uint64_t offset) const {
  const std::vector<SlicePtr> found = SlicesOver(id, {offset, 1});
  return found.empty() ? nullptr : found.front();
}

std::vector<ReadBuffer::SlicePtr> ReadBuffer::SlicesOver(BlobId id, ByteRange range) const {
  std::vector<SlicePtr> found;
  for (auto each = slices_.upper_bound({id, range.offset});
       each != slices_.end() && each->first.first == id && each->second->range.offset < range.end();
       ++each) {
    found.push_back(each->second);
  }
  return found;
}

// A slow reader is still coming for the slices that follow on.
void ReadBuffer::KeepFrom(BlobId id, uint64_t offset) {
  const Instant now = Now();
  for (auto each = slices_.upper_bound({id, offset});
       each != slices_.end() && each->first.first == id && each->second->range.offset <= offset;
       ++each) {
    each->second->touched_at = now;
    offset = each->second->range.end();
  }
}

void ReadBuffer::Pump() {
  const Instant now = Now();
  if (now - swept_at_ > kBufferLifetime / 4) {
    swept_at_ = now;
    std::erase_if(streams_,
                  [&](const Stream& each) { return now - each.read_at > kBufferStreamLifetime; });
    std::erase_if(slices_, [&](const auto& each) {
      return each.second->done && now - each.second->touched_at > kBufferLifetime;
    });
  }
  for (size_t paused = 0; paused < streams_.size() && slices_.size() < max_slices_;) {
    Stream& stream = streams_.front();
    if (stream.next >= stream.end) {
      streams_.pop_front();
      continue;
    }
    streams_.splice(streams_.end(), streams_, streams_.begin());  // Readers take turns.
    paused = now - stream.read_at > kBufferLifetime ? paused + 1 : 0;
    if (paused > 0) continue;
    const uint64_t end = std::min(RoundUp(stream.next + 1, kBufferSliceBytes), stream.end);
    const ByteRange range{stream.next, end - stream.next};
    if (SlicesOver(stream.id, range).empty()) Launch(stream, range);
    stream.next = end;
  }
  if (streams_.empty()) spare_rooms_.clear();
}

void ReadBuffer::Launch(const Stream& stream, ByteRange range) {
  const auto slice = std::make_shared<Slice>();
  slice->range = range;
  if (spare_rooms_.empty()) {
    slice->room = std::make_unique_for_overwrite<std::byte[]>(kBufferSliceBytes);
  } else {
    slice->room = std::move(spare_rooms_.back());
    spare_rooms_.pop_back();
  }
  pb::ReadBlobRequest request;
  *request.mutable_blob() = stream.blob;
  request.set_offset(range.offset);
  request.set_new_use(range.offset == 0);
  const bool queued =
      threads_.TrySubmit([this, mine = slice, request = std::move(request)]() mutable {
        const auto reply = [&] {
          const Trace::Scope traced(mine->trace, Hop::kWorker);
          return peers_.Read(request, {mine->room.get(), mine->range.length});
        }();
        const std::scoped_lock lock(mutex_);
        mine->done = true;
        mine->good = reply.has_value();
        mine->missed = reply && reply->missed();
        mine->touched_at = Now();
        mine->arrived.notify_all();
        mine.reset();
      });
  if (queued) slices_.emplace(std::pair(stream.id, range.end()), slice);
}

}  // namespace pcache::client
