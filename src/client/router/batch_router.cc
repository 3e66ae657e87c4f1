#include "client/router/batch_router.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/cancel.h"
#include "cluster/stripes.h"
#include "rpc/batch.h"
#include "rpc/worker_methods.h"

namespace pcache::client {
namespace {

constexpr size_t kBatchRouterThreads = 32;

// The best worker that has not been silent: one that is not even suspected, if there is any.
std::optional<WorkerId> BestAnswering(const cluster::View& view, const cluster::Map& map, BlobId id,
                                      uint32_t stripe, const std::set<WorkerId>& silent) {
  const auto untried = [&](WorkerId worker) { return !silent.contains(worker); };
  const auto trusted = [&](WorkerId worker) { return untried(worker) && !view.IsSuspect(worker); };
  std::vector<WorkerId> ranked = map.Rank(id, stripe, 1);
  if (!std::ranges::all_of(ranked, trusted)) ranked = map.Rank(id, stripe, map.serving_workers());
  auto best = std::ranges::find_if(ranked, trusted);
  if (best == ranked.end()) best = std::ranges::find_if(ranked, untried);
  return best == ranked.end() ? std::nullopt : std::optional(*best);
}

}  // namespace

BatchRouter::BatchRouter(cluster::View& view, cluster::PeerReader& peers)
    : view_(view), peers_(peers), fan_out_("pcache-batch", kBatchRouterThreads) {}

Result<pb::ReadBlobReply> BatchRouter::Read(const pb::ReadBlobsRequest& request, ByteBuffer out) {
  const std::vector<ByteBuffer> rooms = PCACHE_TRY(rpc::DivideRoom(request, out));
  std::vector<Part> left;
  for (int i = 0; i < request.ranges_size(); ++i) {
    const pb::ReadBlobsRequest::Range& range = request.ranges(i);
    for (const ByteRange cut : cluster::CutAt(kStripeBytes, {range.offset(), range.length()})) {
      left.push_back(
          {range.blob(), cut.offset, rooms[i].subspan(cut.offset - range.offset(), cut.length)});
    }
  }

  std::atomic<bool> missed = false;
  std::set<WorkerId> silent;
  while (!left.empty()) {
    std::vector<Share> shares = PCACHE_TRY(Deal(request, std::exchange(left, {}), silent));
    PCACHE_TRY(fan_out_.Run(shares.size(), [&](size_t i) -> Status {
      Result<bool> asked = Ask(request, shares[i]);
      // A worker that is stopping interrupts its calls.
      if (Is(asked, Code::kUnreachable) || (Is(asked, Code::kInterrupted) && !Cancelled())) {
        shares[i].unanswered = true;
      } else if (PCACHE_TRY(std::move(asked))) {
        missed = true;
      }
      return {};
    }));
    for (const Share& share : shares) {
      if (!share.unanswered) continue;
      silent.insert(share.worker);
      left.insert(left.end(), share.parts.begin(), share.parts.end());
    }
  }
  pb::ReadBlobReply reply;
  reply.set_missed(missed);
  return reply;
}

Result<std::vector<BatchRouter::Share>> BatchRouter::Deal(const pb::ReadBlobsRequest& request,
                                                          std::span<const Part> parts,
                                                          const std::set<WorkerId>& silent) const {
  const std::shared_ptr<const cluster::Map> map = view_.map();
  std::vector<Share> shares;
  std::map<WorkerId, size_t> open;
  for (const Part& part : parts) {
    const BlobId id = BlobId::FromBytes(request.blobs(static_cast<int>(part.blob)).id());
    const auto worker = BestAnswering(view_, *map, id, StripeOf(part.offset), silent);
    if (!worker) {
      return Fail(
          Code::kUnreachable, "{}",
          silent.empty() ? "no worker is up; start one with `pcache serve`" : "no worker answers");
    }
    const auto [share, added] = open.try_emplace(*worker, shares.size());
    if (added || std::ssize(shares[share->second].parts) == rpc::kMaxBatchRanges) {
      share->second = shares.size();
      shares.push_back({.worker = *worker});
    }
    shares[share->second].parts.push_back(part);
  }
  return shares;
}

Result<bool> BatchRouter::Ask(const pb::ReadBlobsRequest& request, const Share& share) {
  pb::ReadBlobsRequest own;
  own.set_reach(request.reach() == pb::NOWHERE ? pb::NOWHERE : pb::UPSTREAM);
  own.set_unchecked(request.unchecked());
  std::map<uint32_t, uint32_t> numbers;
  size_t bytes = 0;
  for (const Part& part : share.parts) {
    const auto [number, added] = numbers.try_emplace(part.blob, own.blobs_size());
    if (added) *own.add_blobs() = request.blobs(static_cast<int>(part.blob));
    pb::ReadBlobsRequest::Range& range = *own.add_ranges();
    range.set_blob(number->second);
    range.set_offset(part.offset);
    range.set_length(part.out.size());
    bytes += part.out.size();
  }

  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(bytes);
  rpc::Payload payload{.reply = {buffer.get(), bytes}};
  Result<pb::ReadBlobReply> reply = view_.worker(share.worker).Call(rpc::kReadBlobs, own, payload);
  if (Is(reply, Code::kWouldBlock)) {
    // Single reads know how to wait for a crowded worker without taking its memory.
    PCACHE_TRY(fan_out_.Run(share.parts.size(), [&](size_t i) -> Status {
      PCACHE_TRY(peers_.Read(rpc::SingleRead(own, i), share.parts[i].out));
      return {};
    }));
    return true;
  }
  const bool missed = PCACHE_TRY(std::move(reply)).missed();
  if (payload.reply_size != bytes) {
    return Fail(Code::kIo, "the worker sent {} bytes for {}", payload.reply_size, bytes);
  }
  const std::byte* next = buffer.get();
  for (const Part& part : share.parts) {
    std::copy_n(next, part.out.size(), part.out.begin());
    next += part.out.size();
  }
  return missed;
}

}  // namespace pcache::client
