// Checks the requests that concern dirty data, and hands them to the keeper and the releaser.

#include "worker/cluster/holding.h"

#include <atomic>

#include "base/cancel.h"
#include "base/written_blob.h"
#include "rpc/holding_methods.h"
#include "rpc/worker_methods.h"
#include "worker/cluster/keeper.h"
#include "worker/cluster/key_check.h"
#include "worker/cluster/releaser.h"

namespace pcache::worker {
namespace {

constexpr int kMaxChainLength = 32;
constexpr int kMaxStripesInHold = 4096;
// Silent masters must not slow every parcel down.
constexpr Duration kMapInquiryPatience = 2s;
constexpr Duration kPauseAfterFailedInquiry = 30s;

Status CheckWriter(BlobId id, LeaseId lease) {
  if (LinkNumberOf(lease) != 0 && WriterOf(id) == lease) return {};
  return Fail(Code::kDenied, "blob {} does not belong to lease {:016x}", id.hex(), lease);
}

class HoldingService final : public Holding {
 public:
  HoldingService(const Membership& membership, cluster::View& view, rpc::Channel& local,
                 cluster::PeerReader& peers)
      : self_(membership.id),
        view_(view),
        local_(local),
        keys_(view, membership.secret),
        keeper_(local, peers),
        releaser_(view, local) {}

  void Register(rpc::Dispatcher& dispatcher) {
    const auto open = [&](auto method, auto member) {
      dispatcher.HandleForKeys(method, std::bind_front(member, this));
    };
    open(rpc::kAppendBlob, &HoldingService::Append);
    open(rpc::kHold, &HoldingService::Hold);
    open(rpc::kSealWritten, &HoldingService::Seal);
    open(rpc::kReleasePersisted, &HoldingService::ReleasePersisted);
    dispatcher.Handle(rpc::kListDirty, std::bind_front(&HoldingService::ListDirty, this));
    Forward(dispatcher, rpc::kFlushBlobs);
    Forward(dispatcher, rpc::kSealBlobs);
    Forward(dispatcher, rpc::kReleaseBlobs);
  }

 private:
  template <typename Request, typename Reply>
  void Forward(rpc::Dispatcher& dispatcher, rpc::Method<Request, Reply> method) {
    dispatcher.Handle(
        method, [this, method](const Request& request) { return local_.Call(method, request); });
  }

  [[nodiscard]] bool draining() const {
    const auto map = view_.map();
    const pb::Worker* self = map->FindWorker(self_);
    return self != nullptr && self->drain() != pb::Worker::SERVING;
  }

  // A writer may know of a new worker before our next poll does, and would then have to send it
  // every byte itself.
  void LearnOf(WorkerId worker) {
    if (view_.map()->FindWorker(worker) != nullptr || Now() < next_map_inquiry_.load()) return;
    if (!AnswerWithin(kMapInquiryPatience, [&] { return view_.Refresh(); })) {
      next_map_inquiry_ = Now() + kPauseAfterFailedInquiry;
    }
  }

  Result<pb::AppendBlobReply> Append(const pb::AppendBlobRequest& request, rpc::Payload& payload) {
    const BlobId id = BlobId::FromBytes(request.id());
    PCACHE_TRY(keys_.Lease(payload, request.lease(), request.grant()));
    PCACHE_TRY(CheckWriter(id, request.lease()));
    const uint64_t limit = id == WholeOf(id) ? kMaxWrittenBlobBytes : kStripeBytes;
    if (request.offset() > limit || payload.request.size() > limit - request.offset()) {
      return Fail(Code::kTooLarge, "blob {} holds at most {} bytes", id.hex(), limit);
    }
    if (request.chain_size() > kMaxChainLength) {
      return Fail(Code::kTooLarge, "a chain may have {} workers", kMaxChainLength);
    }
    if (!draining()) PCACHE_TRY(keeper_.Append(request, payload.request));
    // Asked again, so that every byte that a writer counts on is in the list that ends the drain.
    if (draining()) return Fail(Code::kUnavailable, "it is draining");

    pb::AppendBlobReply reply;
    if (request.chain().empty() || view_.IsSuspect(request.chain(0))) return reply;
    LearnOf(request.chain(0));
    pb::AppendBlobRequest onward = request;
    onward.mutable_chain()->erase(onward.chain().begin());
    rpc::Payload same{.request = payload.request};
    if (const auto passed = view_.worker(request.chain(0)).Call(rpc::kAppendBlob, onward, same)) {
      reply.set_passed_on(1 + passed->passed_on());
    }
    return reply;
  }

  Result<pb::HoldReply> Hold(const pb::HoldRequest& request, rpc::Payload& payload) {
    if (request.stripes_size() > kMaxStripesInHold) {
      return Fail(Code::kTooLarge, "at most {} stripes can be held at once", kMaxStripesInHold);
    }
    for (const pb::HoldRequest::Stripe& stripe : request.stripes()) {
      const BlobId id = BlobId::FromBytes(stripe.blob());
      PCACHE_TRY(keys_.Read(payload, id, stripe.grant()));
      if (!MayBeWritten(id) || LinkNumberOf(WriterOf(id)) == 0 || stripe.index() >= kPieceMask ||
          stripe.length() == 0 || stripe.length() > kStripeBytes) {
        return Fail(Code::kInvalid, "{} bytes of stripe {} of {} are not part of a written blob",
                    stripe.length(), stripe.index(), id.hex());
      }
    }
    const bool was_draining = draining();
    pb::HoldReply reply = keeper_.Hold(request, !was_draining);
    reply.set_draining(was_draining || draining());
    return reply;
  }

  Result<pb::Empty> Seal(const pb::SealWrittenRequest& request, rpc::Payload& payload) {
    PCACHE_TRY(keys_.Lease(payload, request.writer().lease(), request.writer().grant()));
    pb::BlobIds blobs;
    for (const std::string& id : request.ids()) {
      PCACHE_TRY(CheckWriter(BlobId::FromBytes(id), request.writer().lease()));
      blobs.add_ids(id);
    }
    return local_.Call(rpc::kSealBlobs, blobs);
  }

  Result<pb::Empty> ReleasePersisted(const pb::LeaseClaim& request, rpc::Payload& payload) {
    PCACHE_TRY(keys_.Lease(payload, request.lease(), request.grant()));
    const uint32_t link_number = LinkNumberOf(request.lease());
    if (link_number == 0) return Fail(Code::kInvalid, "that is not a lease of a cluster's link");
    if (const Status released = releaser_.ReleaseLink(link_number); !released) {
      // Never kUnreachable, which the caller would take for our own silence.
      return Fail(Code::kUnavailable, "cannot ask the masters: {}", released.error().message);
    }
    return {};
  }

  Result<pb::ListDirtyReply> ListDirty(const pb::ListDirtyRequest& request) {
    const bool was_draining = draining();
    pb::ListDirtyReply reply = PCACHE_TRY(local_.Call(rpc::kListDirty, request));
    reply.set_draining(was_draining);
    return reply;
  }

  const WorkerId self_;
  cluster::View& view_;
  rpc::Channel& local_;
  const KeyCheck keys_;
  StripeKeeper keeper_;
  Releaser releaser_;
  std::atomic<Instant> next_map_inquiry_{Instant()};
};

}  // namespace

std::unique_ptr<Holding> StartHolding(const Membership& membership, cluster::View& view,
                                      rpc::Channel& local, cluster::PeerReader& peers,
                                      rpc::Dispatcher& dispatcher) {
  auto service = std::make_unique<HoldingService>(membership, view, local, peers);
  service->Register(dispatcher);
  return service;
}

}  // namespace pcache::worker
