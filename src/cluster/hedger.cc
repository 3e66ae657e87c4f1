#include "cluster/hedger.h"

#include <algorithm>

#include "base/cancel.h"
#include "rpc/worker_methods.h"

namespace pcache::cluster {
namespace {

// Few, so that hedging adds little load when everyone is slow.
constexpr size_t kMaxHedges = 8;
constexpr Duration kShortestHedgeDelay = 50ms;
constexpr double kPacesBeforeHedging = 5;
// Each read moves the pace towards its own by this factor, so one slow worker hardly shifts it.
constexpr double kPaceStep = 1.1;
// A round trip costs as much as some bytes do.
constexpr uint64_t kRoundTripBytes = 128 * kKiB;
// A worker that lost a race is asked second for this long.
constexpr Duration kSlowSpell = 3s;
constexpr size_t kMaxSlowWorkers = 256;

double CostOfRead(size_t bytes) { return static_cast<double>(bytes + kRoundTripBytes); }

}  // namespace

struct Hedger::Hedge {
  std::unique_ptr<std::byte[]> bytes;  // The caller's to read once `won` is set.
  std::atomic<bool> won = false;
  std::atomic<bool> abandoned = false;
};

Hedger::Hedger(View& view)
    : view_(view), slow_until_(kMaxSlowWorkers), threads_("pcache-hedge", kMaxHedges, 64) {}

Result<pb::ReadBlobReply> Hedger::Read(WorkerId worker, std::span<const WorkerId> backups,
                                       const pb::ReadBlobRequest& request, ByteBuffer out) {
  if (backups.empty()) return Ask(worker, request, out);
  if (IsSlow(worker) && AskBackups(backups, request, out)) {
    ++hedged_reads_;
    return pb::ReadBlobReply();
  }

  const Duration usual(static_cast<int64_t>(kPacesBeforeHedging * pace_ * CostOfRead(out.size())));
  const Instant due = Now() + std::max(usual, kShortestHedgeDelay);
  std::shared_ptr<Hedge> hedge;
  Result<pb::ReadBlobReply> reply = [&] {
    // The call polls this while it waits, which spares the usual read a timer and a second thread.
    const CancelScope race([&] {
      if (!hedge && Now() >= due) hedge = Launch(backups, request, out.size());
      return hedge && hedge->won;
    });
    return Ask(worker, request, out);
  }();
  if (!hedge) return reply;
  hedge->abandoned = true;
  if (reply || !hedge->won) return reply;

  std::copy_n(hedge->bytes.get(), out.size(), out.begin());
  ++hedged_reads_;
  const std::scoped_lock lock(mutex_);
  slow_until_.Put(worker, Now() + kSlowSpell);
  return pb::ReadBlobReply();
}

Result<pb::ReadBlobReply> Hedger::Ask(WorkerId worker, const pb::ReadBlobRequest& request,
                                      ByteBuffer out) {
  const Instant start = Now();
  rpc::Payload payload{.reply = out};
  pb::ReadBlobReply reply = PCACHE_TRY(view_.worker(worker).Call(rpc::kReadBlob, request, payload));
  if (payload.reply_size != out.size()) {
    return Fail(Code::kCorrupt, "worker {} sent {} bytes for {}", FormatWorkerId(worker),
                payload.reply_size, out.size());
  }
  if (!reply.missed()) NotePace(Now() - start, out.size());
  return reply;
}

bool Hedger::AskBackups(std::span<const WorkerId> backups, pb::ReadBlobRequest request,
                        ByteBuffer out) {
  request.set_reach(pb::NOWHERE);
  return std::ranges::any_of(backups, [&](WorkerId backup) {
    return !Cancelled() && !IsSlow(backup) && Ask(backup, request, out);
  });
}

// Null if too many are waiting already.
std::shared_ptr<Hedger::Hedge> Hedger::Launch(std::span<const WorkerId> backups,
                                              const pb::ReadBlobRequest& request, size_t bytes) {
  auto hedge = std::make_shared<Hedge>();
  const bool queued = threads_.TrySubmit(
      [this, hedge, request, bytes, workers = std::vector(backups.begin(), backups.end())] {
        const CancelScope scope([&] { return hedge->abandoned.load(); });
        hedge->bytes = std::make_unique_for_overwrite<std::byte[]>(bytes);
        hedge->won = AskBackups(workers, request, {hedge->bytes.get(), bytes});
      });
  return queued ? hedge : nullptr;
}

bool Hedger::IsSlow(WorkerId worker) {
  const std::scoped_lock lock(mutex_);
  const Instant* until = slow_until_.Find(worker);
  return until != nullptr && Now() < *until;
}

void Hedger::NotePace(Duration taken, size_t bytes) {
  const double pace = pace_;
  const bool slower = static_cast<double>(taken.count()) > pace * CostOfRead(bytes);
  pace_ = slower ? pace * kPaceStep : pace / kPaceStep;
}

}  // namespace pcache::cluster
