#include "client/datasets/supply.h"

#include <algorithm>
#include <map>

#include "base/cancel.h"
#include "base/hash.h"
#include "base/limits.h"
#include "client/loan.h"
#include "client/reader.h"
#include "client/router/router.h"
#include "rpc/batch.h"

namespace pcache::client {
namespace {

// Long enough for a daemon to be started again.
constexpr Duration kRestartPatience = 10s;
constexpr Duration kRestartPause = 100ms;

template <typename Request>
Status FillFromWorker(rpc::Channel& workers, rpc::Method<Request, pb::ReadBlobReply> method,
                      const Request& request, ByteBuffer out) {
  const Instant deadline = Now() + kRestartPatience;
  while (true) {
    rpc::Payload payload{.reply = out};
    const auto reply = workers.Call(method, request, payload);
    if (reply && payload.reply_size == out.size()) return {};
    if (reply) {
      return Fail(Code::kIo, "the worker sent {} bytes for {}", payload.reply_size, out.size());
    }
    // A worker that is stopping interrupts its calls.
    const bool silent = Is(reply, Code::kUnreachable) || Is(reply, Code::kInterrupted);
    if (!silent || Now() >= deadline) return std::unexpected(reply.error());
    PCACHE_TRY(SleepFor(kRestartPause));
  }
}

ByteRange WithinBlob(const pb::Blob& blob, ByteRange range) {
  const uint64_t offset = std::min(range.offset, blob.size());
  return {offset, std::min(range.length, blob.size() - offset)};
}

// Takes as many as are sure to fit a frame off the front.
std::span<const ObjectRange> TakeFrameful(std::span<const ObjectRange>& ranges) {
  const auto taken = ranges.first(std::min<size_t>(ranges.size(), rpc::kMaxBatchBlobs));
  ranges = ranges.subspan(taken.size());
  return taken;
}

pb::FetchBlobsRequest WarmingTerms(uint32_t replicas) {
  pb::FetchBlobsRequest terms;
  terms.set_purpose(pb::FetchBlobsRequest::WARM);
  terms.set_replicas(replicas);
  return terms;
}

}  // namespace

Result<rpc::Channel*> Supply::Home() const {
  if (rpc::Channel* home = HomeOf(workers_)) return home;
  return Fail(Code::kUnreachable, "this node has no worker that answers");
}

Status Supply::Read(dataset::ObjectIndex object, uint64_t offset, ByteBuffer out) {
  return objects_.WithCurrent([&]() -> Status {
    pb::ReadBlobRequest request;
    *request.mutable_blob() = *PCACHE_TRY(objects_.Get(object));
    for (size_t done = 0; done < out.size(); done += kMaxPayloadBytes) {
      request.set_offset(offset + done);
      const ByteBuffer step = out.subspan(done, std::min(out.size() - done, kMaxPayloadBytes));
      PCACHE_TRY(FillFromWorker(workers_, rpc::kReadBlob, request, step));
    }
    return {};
  });
}

Status Supply::ReadPieces(std::span<const Piece> pieces, const pb::ReadBlobsRequest& terms) {
  return objects_.WithCurrent([&]() -> Status {
    while (!pieces.empty()) pieces = pieces.subspan(PCACHE_TRY(ReadSome(pieces, terms)));
    return {};
  });
}

Result<size_t> Supply::ReadSome(std::span<const Piece> pieces, pb::ReadBlobsRequest request) {
  std::map<dataset::ObjectIndex, uint32_t> numbers;
  size_t bytes = 0;
  bool adjoining = true;
  for (const Piece& piece : pieces) {
    if (bytes + piece.out.size() > kMaxPayloadBytes ||
        request.ranges_size() == rpc::kMaxBatchRanges ||
        (request.blobs_size() == rpc::kMaxBatchBlobs && !numbers.contains(piece.object))) {
      break;
    }
    const auto [number, added] = numbers.try_emplace(piece.object, request.blobs_size());
    if (added) *request.add_blobs() = *PCACHE_TRY(objects_.Get(piece.object));
    pb::ReadBlobsRequest::Range& range = *request.add_ranges();
    range.set_blob(number->second);
    range.set_offset(piece.offset);
    range.set_length(piece.out.size());
    adjoining = adjoining && piece.out.data() == pieces.front().out.data() + bytes;
    bytes += piece.out.size();
  }
  pieces = pieces.first(request.ranges_size());

  if (adjoining) {
    const ByteBuffer all(pieces.front().out.data(), bytes);
    PCACHE_TRY(FillFromWorker(workers_, rpc::kReadBlobs, request, all));
    return pieces.size();
  }
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(bytes);
  PCACHE_TRY(FillFromWorker(workers_, rpc::kReadBlobs, request, {buffer.get(), bytes}));
  const std::byte* next = buffer.get();
  for (const Piece& piece : pieces) {
    std::copy_n(next, piece.out.size(), piece.out.begin());
    next += piece.out.size();
  }
  return pieces.size();
}

void Supply::ReadAhead(std::span<const ObjectRange> ranges, pb::Reach reach, uint64_t window) {
  pb::FetchBlobsRequest terms;
  terms.set_reach(reach);
  terms.set_window(window);
  std::ignore = Fetch(workers_, terms, ranges);
}

Status Supply::Warm(std::span<const ObjectRange> ranges, uint32_t replicas) {
  return objects_.WithCurrent([&] { return Fetch(workers_, WarmingTerms(replicas), ranges); });
}

Status Supply::WarmHere(std::span<const ObjectRange> ranges) {
  rpc::Channel& home = *PCACHE_TRY(Home());
  return objects_.WithCurrent([&] { return Fetch(home, WarmingTerms(0), ranges); });
}

Status Supply::Fetch(rpc::Channel& worker, const pb::FetchBlobsRequest& terms,
                     std::span<const ObjectRange> ranges) {
  while (!ranges.empty()) {
    pb::FetchBlobsRequest request = terms;
    for (const ObjectRange& wanted : TakeFrameful(ranges)) {
      const Objects::BlobPtr blob = PCACHE_TRY(objects_.Get(wanted.object));
      AddFetchRange(request, *blob, WithinBlob(*blob, wanted.range));
    }
    PCACHE_TRY(worker.Call(rpc::kFetchBlobs, request));
  }
  return {};
}

Result<std::vector<Residency>> Supply::Measure(std::span<const ObjectRange> ranges) {
  return Stat(workers_, ranges);
}

Result<std::vector<bool>> Supply::AreHere(std::span<const ObjectRange> ranges) {
  rpc::Channel& home = *PCACHE_TRY(Home());
  const std::vector<Residency> found = PCACHE_TRY(Stat(home, ranges));
  std::vector<bool> whole;
  whole.reserve(found.size());
  for (const Residency& each : found) whole.push_back(each.cached_bytes == each.data_bytes);
  return whole;
}

Result<std::vector<Residency>> Supply::Stat(rpc::Channel& worker,
                                            std::span<const ObjectRange> ranges) {
  std::vector<Residency> found;
  while (!ranges.empty()) {
    pb::StatBlobsRequest request;
    for (const ObjectRange& wanted : TakeFrameful(ranges)) {
      const Objects::BlobPtr blob = PCACHE_TRY(objects_.Get(wanted.object));
      const ByteRange within = WithinBlob(*blob, wanted.range);
      pb::StatBlobsRequest::Range& range = *request.add_ranges();
      range.set_id(blob->id());
      range.set_grant(blob->grant());
      range.set_offset(within.offset);
      range.set_length(within.length);
    }
    const pb::StatBlobsReply reply = PCACHE_TRY(worker.Call(rpc::kStatBlobs, request));
    if (reply.states_size() != request.ranges_size()) {
      return Fail(Code::kInternal, "the worker skipped some blobs");
    }
    for (int i = 0; i < reply.states_size(); ++i) {
      found.push_back({.data_bytes = request.ranges(i).length(),
                       .cached_bytes = reply.states(i).cached_bytes(),
                       .pinned = reply.states(i).pinned(),
                       .used_at = reply.states(i).used_at()});
    }
  }
  return found;
}

Result<std::unique_ptr<Descriptor>> Supply::Borrow(dataset::ObjectIndex object, Lend lend) {
  const Objects::BlobPtr blob = PCACHE_TRY(objects_.Get(object));
  pb::BorrowBlobRequest request;
  request.set_id(blob->id());
  request.set_size(blob->size());
  request.set_grant(blob->grant());
  request.set_from_memory(lend == Lend::kFromMemory);
  return BorrowBlob(workers_, request);
}

Result<uint64_t> Supply::Evict(dataset::ObjectIndex object) {
  pb::BlobIds request;
  request.add_ids(PCACHE_TRY(objects_.Get(object))->id());
  return PCACHE_TRY(workers_.Call(rpc::kEvictBlobs, request)).evicted_bytes();
}

Status Supply::SetPinned(dataset::ObjectIndex object, bool pinned, uint32_t replicas) {
  const Objects::BlobPtr blob = PCACHE_TRY(objects_.Get(object));
  pb::PinBlobsRequest request;
  // The top bit keeps it apart from the inode numbers that own other pins.
  request.set_owner(Hash64(blob->id()) | (uint64_t{1} << 63));
  request.set_size(blob->size());
  request.set_replicas(replicas);
  if (pinned) request.add_ids(blob->id());
  PCACHE_TRY(workers_.Call(rpc::kPinBlobs, request));
  return {};
}

}  // namespace pcache::client
