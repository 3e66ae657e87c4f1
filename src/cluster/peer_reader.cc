#include "cluster/peer_reader.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/hash.h"
#include "base/limits.h"
#include "cluster/search.h"
#include "cluster/stripes.h"

namespace pcache::cluster {
namespace {

// A large read goes over several connections, in slices that stay in the processor's cache.
constexpr uint64_t kSliceBytes = kMiB;
constexpr size_t kSliceThreads = 32;
constexpr size_t kMaxBackups = 2;
constexpr Duration kCrowdedPause = 10ms;
// Each replica fills this many others.
constexpr size_t kReplicaFanOut = 4;
constexpr size_t kRememberedSpreads = 4096;
constexpr Duration kSpreadLifetime = 3s;
// A crowd at one stripe is about to be at the next ones, which each reader asks for only once.
constexpr uint32_t kStripesAheadOfCrowd = 32;

// Whether the trouble is that worker's, rather than the origin's or the request's.
bool AnotherMayAnswer(const Error& error) {
  return !Cancelled() && (error.code == Code::kUnreachable || error.code == Code::kInterrupted ||
                          error.code == Code::kUnsupported || error.code == Code::kCorrupt);
}

// What workers have lately said about the demand for blobs. Thread-safe.
class Spreads {
 public:
  [[nodiscard]] uint32_t Of(BlobId blob, uint32_t stripe) {
    const std::scoped_lock lock(mutex_);
    const Advice* advice = advice_.Find(blob);
    return advice != nullptr && advice->Covers(stripe) ? advice->spread : 1;
  }

  void Note(BlobId blob, uint32_t stripe, uint32_t spread) {
    if (spread <= 1) return;
    const std::scoped_lock lock(mutex_);
    const Advice* old = advice_.Find(blob);
    // The first to reach a stripe are told less than the crowd behind them will be.
    if (old != nullptr && old->Covers(stripe) && spread < old->spread) return;
    advice_.Put(blob, {stripe, std::min(spread, kMaxSpread), Now() + kSpreadLifetime});
  }

 private:
  struct Advice {
    uint32_t stripe = 0;
    uint32_t spread = 1;
    Instant until;

    [[nodiscard]] bool Covers(uint32_t other) const {
      return other >= stripe && other - stripe <= kStripesAheadOfCrowd && Now() < until;
    }
  };

  std::mutex mutex_;
  LruCache<BlobId, Advice> advice_{kRememberedSpreads};
};

class RoutingPeerReader final : public PeerReader {
 public:
  RoutingPeerReader(View& view, WorkerId self)
      : view_(view),
        self_(self),
        hedger_(view),
        fan_out_("pcache-peers", kSliceThreads),
        search_(view, self, hedger_, fan_out_) {}

  Result<pb::ReadBlobReply> Read(const pb::ReadBlobRequest& request, ByteBuffer out) override {
    const ByteRange range{request.offset(), out.size()};
    if (range.offset > kMaxFileBytes || range.length > kMaxFileBytes - range.offset) {
      return Fail(Code::kTooLarge, "a blob holds at most {} bytes", kMaxFileBytes);
    }
    const std::vector<ByteRange> slices =
        CutAt(range.length > kSliceBytes ? kSliceBytes : kStripeBytes, range);
    if (slices.size() == 1) return ReadSlice(request, out);

    std::atomic<bool> missed = false;
    PCACHE_TRY(fan_out_.Run(slices.size(), [&](size_t i) -> Status {
      pb::ReadBlobRequest part = request;
      part.set_offset(slices[i].offset);
      part.set_new_use(request.new_use() && i == 0);
      if (i + 1 < slices.size()) part.clear_ahead();
      const ByteBuffer room = out.subspan(slices[i].offset - range.offset, slices[i].length);
      if (PCACHE_TRY(ReadSlice(part, room)).missed()) missed = true;
      return {};
    }));
    pb::ReadBlobReply reply;
    reply.set_missed(missed);
    return reply;
  }

  [[nodiscard]] uint64_t hedged_reads() const override { return hedger_.hedged_reads(); }

 private:
  Result<pb::ReadBlobReply> ReadSlice(const pb::ReadBlobRequest& request, ByteBuffer out) {
    const bool keyed = !request.blob().key().empty();
    if (keyed && request.reach() != pb::NOWHERE) return AskUpstream(request, out);
    Result<pb::ReadBlobReply> reply = search_.AskLikely(request, out);
    if (keyed || request.expendable() || !Is(reply, Code::kNotCached)) return reply;
    return search_.AskEveryone(request, out);
  }

  Result<pb::ReadBlobReply> AskUpstream(pb::ReadBlobRequest request, ByteBuffer out) {
    const BlobId id = BlobId::FromBytes(request.blob().id());
    const uint32_t stripe = StripeOf(request.offset());
    const std::shared_ptr<const Map> map = view_.map();
    const std::vector<WorkerId> ranked = map->Rank(id, stripe, kMaxSpread);
    const std::vector<WorkerId> upstream = OrderUpstream(ranked, id, request);
    request.set_reach(pb::UPSTREAM);

    Error trouble{Code::kUnreachable, "no worker is up; start one with `pcache serve`"};
    for (const WorkerId worker : upstream) {
      Result<pb::ReadBlobReply> reply =
          AskOne(worker, BackupsFor(worker, map->HeadsOf(id), ranked), request, out);
      if (reply) spreads_.Note(id, stripe, reply->spread());
      if (reply || !AnotherMayAnswer(reply.error())) return reply;
      trouble.message =
          fmt::format("no worker answers; {}: {}", FormatWorkerId(worker), reply.error().message);
    }
    return Wrap(std::move(trouble), "read " + request.blob().key());
  }

  // A worker with too many reads waiting for a fetch takes only reads of one byte, which hold none
  // of its memory. Those start the fetch and wait for it.
  Result<pb::ReadBlobReply> AskOne(WorkerId worker, std::span<const WorkerId> backups,
                                   const pb::ReadBlobRequest& request, ByteBuffer out) {
    for (bool waited = false;; waited = true) {
      Result<pb::ReadBlobReply> reply = hedger_.Read(worker, backups, request, out);
      if (reply && waited) reply->set_missed(true);
      if (!Is(reply, Code::kWouldBlock)) return reply;
      if (waited) PCACHE_TRY(SleepFor(kCrowdedPause));
      for (const size_t skipped : {size_t{0}, out.size() - 1}) {
        pb::ReadBlobRequest one = request;
        one.set_offset(request.offset() + skipped);
        one.set_ahead(request.ahead() + (out.size() - 1 - skipped));
        PCACHE_TRY(hedger_.Read(worker, {}, one, out.first(1)));
      }
    }
  }

  // Whom to ask, in turn. Sets the request's `spread`.
  std::vector<WorkerId> OrderUpstream(const std::vector<WorkerId>& ranked, BlobId id,
                                      pb::ReadBlobRequest& request) {
    std::vector<WorkerId> order(ranked.begin(), std::ranges::find(ranked, self_));
    if (order.empty()) return order;
    const uint32_t stripe = StripeOf(request.offset());
    const size_t place = order.size();
    size_t spread = std::min<size_t>(spreads_.Of(id, stripe), ranked.size());
    size_t first = 0;
    if (place < ranked.size() && (place < spread || request.reach() == pb::UPSTREAM)) {
      first = (place - 1) / kReplicaFanOut;
      spread = 1;
    } else if (spread > 1) {
      // A worker fetches a stripe in several reads, which should not each fill another replica.
      first = Hash64(request.blob().id(), self_ != 0 ? self_ + stripe : ++turn_) % spread;
    }
    request.set_spread(static_cast<uint32_t>(spread));
    std::rotate(order.begin(), order.begin() + first, order.begin() + first + 1);

    const auto suspects =
        std::ranges::stable_partition(order, [&](WorkerId each) { return !view_.IsSuspect(each); });
    // A worker has the origin to turn to.
    if (self_ != 0) order.erase(suspects.begin(), suspects.end());
    return order;
  }

  std::vector<WorkerId> BackupsFor(WorkerId asked, std::span<const WorkerId> heads,
                                   std::span<const WorkerId> ranked) const {
    std::vector<WorkerId> backups;
    for (const std::span<const WorkerId> group : {heads, ranked}) {
      for (const WorkerId each : group) {
        if (backups.size() == kMaxBackups) return backups;
        if (each != asked && each != self_ && std::ranges::count(backups, each) == 0 &&
            !view_.IsSuspect(each)) {
          backups.push_back(each);
        }
      }
    }
    return backups;
  }

  View& view_;
  const WorkerId self_;
  std::atomic<uint64_t> turn_ = Random64();
  Spreads spreads_;
  Hedger hedger_;
  FanOut fan_out_;
  Search search_;
};

}  // namespace

std::unique_ptr<PeerReader> NewPeerReader(View& view, WorkerId self) {
  return std::make_unique<RoutingPeerReader>(view, self);
}

}  // namespace pcache::cluster
