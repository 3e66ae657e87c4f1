#include "client/router/write_router.h"

#include <map>

#include "base/cancel.h"
#include "client/router/write_window.h"
#include "cluster/copies.h"
#include "rpc/holding_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::client {
namespace {

constexpr size_t kMaxFlushThreads = 32;
constexpr Duration kPauseForHolders = 200ms;

}  // namespace

class WriteRouter::Parts {
 public:
  Parts(cluster::View& view, WorkerId home, uint64_t window_bytes, Duration patience)
      : view_(view),
        home_(home),
        patience_(patience),
        window_(view, home, window_bytes, patience) {}

  WriteWindow& window() { return window_; }

  Result<pb::AppendBlobReply> Append(const pb::AppendBlobRequest& request, rpc::Payload& payload) {
    const BlobId id = BlobId::FromBytes(request.id());
    PCACHE_TRY(CheckRange(id, {request.offset(), payload.request.size()}));
    if (payload.request.empty()) return {};
    const bool at_home = PCACHE_TRY(window_.Admit(id, request.offset(), request.grant())) &&
                         PCACHE_TRY(AppendAtHome(request, payload.request));
    PCACHE_TRY(window_.Add(id, payload.request, at_home));
    return {};
  }

  Result<pb::FlushBlobsReply> Flush(const pb::FlushBlobsRequest& request) {
    if (request.ranges().empty()) {
      return home_ != 0 ? view_.worker(home_).Call(rpc::kFlushBlobs, request)
                        : pb::FlushBlobsReply();
    }
    std::vector<cluster::DirtyStripe> stripes = PCACHE_TRY(StripesOf(request));
    const Instant deadline = Now() + patience_;
    pb::FlushBlobsReply reply;
    for (bool first = true;; first = false) {
      const auto map = view_.map();
      for (cluster::DirtyStripe& stripe : stripes) stripe.copies = map->CopiesOf(stripe.blob);
      PCACHE_TRY(cluster::BringToCopies(view_, fan_out_, stripes, request.durable()));
      std::erase_if(stripes, std::not_fn(&cluster::DirtyStripe::short_of_copies));
      if (stripes.empty()) return reply;
      if (first && HasChanged(*map)) continue;

      using Fate = cluster::DirtyStripe::Fate;
      if (std::erase_if(stripes, [](const auto& each) { return each.fate == Fate::kHeld; }) > 0) {
        reply.set_short_of_copies(true);
      }
      if (stripes.empty()) return reply;
      const cluster::DirtyStripe& worst =
          *std::ranges::max_element(stripes, {}, &cluster::DirtyStripe::fate);
      if (worst.fate == Fate::kNowhere || Now() >= deadline) {
        return Fail(Code::kNotCached, "no worker that answers has stripe {} of blob {} ({})",
                    worst.index, worst.blob.hex(), worst.trouble);
      }
      PCACHE_TRY(SleepFor(kPauseForHolders));
    }
  }

  // Only home needs to know, so that it can lend the blob. Holders learn from the master.
  Result<pb::Empty> Seal(const pb::BlobIds& request) {
    std::map<LeaseId, pb::SealWrittenRequest> by_lease;
    for (const std::string& bytes : request.ids()) {
      const BlobId id = BlobId::FromBytes(bytes);
      std::optional<std::string> grant = window_.Forget(id);
      if (!grant) continue;
      pb::SealWrittenRequest& seal = by_lease[WriterOf(id)];
      seal.mutable_writer()->set_lease(WriterOf(id));
      seal.mutable_writer()->set_grant(*std::move(grant));
      seal.add_ids(bytes);
    }
    for (const auto& [lease, seal] : by_lease) {
      if (!view_.IsSuspect(home_)) PCACHE_TRY(view_.worker(home_).Call(rpc::kSealWritten, seal));
    }
    return {};
  }

  // A worker that does not answer does the same by itself, a little later.
  Result<pb::Empty> ReleasePersisted(const pb::LeaseClaim& request) {
    const auto map = view_.map();
    const auto& workers = map->message().workers();
    PCACHE_TRY(fan_out_.Run(workers.size(), [&](size_t i) {
      const pb::Worker& worker = workers[static_cast<int>(i)];
      if (worker.up() && !view_.IsSuspect(worker.id())) {
        std::ignore = view_.worker(worker.id()).Call(rpc::kReleasePersisted, request);
      }
      return Status();
    }));
    return {};
  }

 private:
  static Status CheckRange(BlobId id, ByteRange range) {
    if (!id || !MayBeWritten(id)) return Fail(Code::kInvalid, "{} is no written blob", id.hex());
    if (range.offset > kMaxWrittenBlobBytes || range.length > kMaxWrittenBlobBytes - range.offset) {
      return Fail(Code::kTooLarge, "a written blob holds at most {} bytes", kMaxWrittenBlobBytes);
    }
    return {};
  }

  // False if the blob has to go on without home.
  Result<bool> AppendAtHome(pb::AppendBlobRequest request, ByteView bytes) {
    const auto map = view_.map();
    if (!cluster::CanHold(view_, *map, home_)) return false;
    const bool alone = map->serving_workers() == 1;
    request.set_impatient(!alone);
    rpc::Payload payload{.request = bytes};
    auto appended = view_.worker(home_).Call(rpc::kAppendBlob, request, payload);
    if (appended) return true;
    if (Cancelled() || Is(appended, Code::kDenied) || (alone && Is(appended, Code::kNoSpace))) {
      return std::unexpected(std::move(appended).error());
    }
    return false;
  }

  // Returns once this client's own bytes in them have been sent.
  Result<std::vector<cluster::DirtyStripe>> StripesOf(const pb::FlushBlobsRequest& request) {
    std::map<std::pair<BlobId, uint32_t>, cluster::DirtyStripe> touched;
    std::vector<BlobId> blobs;
    for (const pb::FlushBlobsRequest::Range& range : request.ranges()) {
      const BlobId id = BlobId::FromBytes(range.id());
      PCACHE_TRY(CheckRange(id, {range.offset(), range.length()}));
      if (blobs.empty() || blobs.back() != id) blobs.push_back(id);
      cluster::ForEachStripeIn({range.offset(), range.length()},
                               [&](uint32_t index, uint32_t reach) {
                                 cluster::DirtyStripe& stripe = touched[{id, index}];
                                 stripe = {.blob = id,
                                           .index = index,
                                           .length = std::max(stripe.length, reach),
                                           .grant = range.grant()};
                               });
    }
    PCACHE_TRY(window_.Push(blobs));

    const auto map = view_.map();
    std::vector<cluster::DirtyStripe> stripes;
    for (auto& [key, stripe] : touched) {
      auto recipients = PCACHE_TRY(window_.Recipients(stripe.blob, stripe.index, stripe.length));
      stripe.likely = recipients ? *std::move(recipients) : GuessHolders(*map, stripe);
      stripes.push_back(std::move(stripe));
    }
    return stripes;
  }

  // Beyond these, the flush asks the best-ranked workers anyway.
  static std::vector<WorkerId> GuessHolders(const cluster::Map& map,
                                            const cluster::DirtyStripe& stripe) {
    std::vector<WorkerId> workers = map.HeadsOf(stripe.blob);
    if (stripe.length < kMinParcelBytes) return workers;
    const size_t count = map.CopiesOf(stripe.blob) + kHolderChoices - 1;
    std::ranges::copy(map.ChooseHolders(stripe.blob, stripe.index, workers, {}, count),
                      std::back_inserter(workers));
    return workers;
  }

  // Our map may lack a worker that has just joined or returned.
  bool HasChanged(const cluster::Map& used) {
    const auto current = view_.Refresh();
    return current && (*current)->message().version() != used.message().version();
  }

  cluster::View& view_;
  const WorkerId home_;
  const Duration patience_;
  WriteWindow window_;
  cluster::FanOut fan_out_{"pcache-flush", kMaxFlushThreads};
};

WriteRouter::WriteRouter(cluster::View& view, WorkerId home, uint64_t window_bytes,
                         rpc::Dispatcher& dispatcher, Duration patience)
    : parts_(std::make_unique<Parts>(view, home, window_bytes, patience)) {
  dispatcher.Handle(rpc::kAppendBlob, std::bind_front(&Parts::Append, parts_.get()));
  dispatcher.Handle(rpc::kFlushBlobs, std::bind_front(&Parts::Flush, parts_.get()));
  dispatcher.Handle(rpc::kSealBlobs, std::bind_front(&Parts::Seal, parts_.get()));
  dispatcher.Handle(rpc::kReleasePersisted,
                    std::bind_front(&Parts::ReleasePersisted, parts_.get()));
}

WriteRouter::~WriteRouter() = default;

Status WriteRouter::Settle(BlobId blob) { return parts_->window().Push({&blob, 1}); }

std::string WriteRouter::GrantFor(BlobId blob) { return parts_->window().GrantOf(blob); }

}  // namespace pcache::client
