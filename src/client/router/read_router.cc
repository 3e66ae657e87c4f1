#include "client/router/read_router.h"

#include <algorithm>

#include "base/cancel.h"
#include "rpc/worker_methods.h"

namespace pcache::client {
namespace {

constexpr Duration kFirstRereadPause = 50ms;
constexpr Duration kLongestRereadPause = 1s;
constexpr size_t kHintThreads = 16;
constexpr size_t kMaxQueuedHints = 256;

// A worker that is stopping interrupts its calls.
template <typename T>
bool WentUnanswered(const Result<T>& result) {
  return Is(result, Code::kUnreachable) || (Is(result, Code::kInterrupted) && !Cancelled());
}

}  // namespace

ReadRouter::ReadRouter(cluster::View& view, WorkerId home, uint64_t memory_bytes,
                       WriteRouter& writes, ResidencyRouter& residency, rpc::Dispatcher& dispatcher,
                       Duration patience)
    : view_(view),
      home_(home),
      writes_(writes),
      residency_(residency),
      patience_(patience),
      peers_(cluster::NewPeerReader(view, 0)),
      buffer_(*peers_, memory_bytes),
      batches_(view, *peers_),
      fan_out_("pcache-hint", kHintThreads),
      hinter_("pcache-hint", 2, kMaxQueuedHints) {
  dispatcher.Handle(rpc::kReadBlob, std::bind_front(&ReadRouter::Read, this));
  dispatcher.Handle(rpc::kReadBlobs, std::bind_front(&ReadRouter::ReadBatch, this));
  dispatcher.Handle(rpc::kFetchBlobs, std::bind_front(&ReadRouter::Fetch, this));
  dispatcher.Handle(rpc::kBorrowBlob, std::bind_front(&ReadRouter::Borrow, this));
  dispatcher.Handle(rpc::kReturnBlob, std::bind_front(&ReadRouter::Return, this));
}

// It need not be up in the masters' eyes: they may only be cut off from this node.
bool ReadRouter::HomeAnswers() const {
  return home_ != 0 && !view_.IsSuspect(home_) && view_.map()->FindWorker(home_) != nullptr;
}

rpc::Channel* ReadRouter::home() const { return HomeAnswers() ? &view_.worker(home_) : nullptr; }

Result<pb::ReadBlobReply> ReadRouter::Read(const pb::ReadBlobRequest& request,
                                           rpc::Payload& payload) {
  const BlobId id = BlobId::FromBytes(request.blob().id());
  PCACHE_TRY(writes_.Settle(id));
  pb::ReadBlobRequest granted = request;
  if (request.blob().grant().empty()) granted.mutable_blob()->set_grant(writes_.GrantFor(id));

  // These callers have a better use for the time: another source, or other files to upload.
  const bool waits =
      !request.blob().key().empty() || !(request.expendable() || request.background());
  const auto read = [&] { return ReadOnce(granted, payload); };
  return waits ? Persevere(read) : read();
}

Result<pb::ReadBlobReply> ReadRouter::ReadBatch(const pb::ReadBlobsRequest& request,
                                                rpc::Payload& payload) {
  return Persevere([&]() -> Result<pb::ReadBlobReply> {
    if (request.reach() == pb::ANYWHERE && HomeAnswers()) {
      auto reply = view_.worker(home_).Call(rpc::kReadBlobs, request, payload);
      if (!WentUnanswered(reply)) return reply;
    }
    pb::ReadBlobReply reply = PCACHE_TRY(batches_.Read(request, payload.reply));
    payload.reply_size = payload.reply.size();
    return reply;
  });
}

Result<pb::ReadBlobReply> ReadRouter::Persevere(
    const std::function<Result<pb::ReadBlobReply>()>& read) const {
  const Instant deadline = Now() + patience_;
  for (Duration pause = kFirstRereadPause;; pause = std::min(2 * pause, kLongestRereadPause)) {
    Result<pb::ReadBlobReply> reply = read();
    // A worker that was waiting for the origin has used up the time; one that was overloaded has
    // not.
    const bool may_pass = Is(reply, Code::kUnreachable) || Is(reply, Code::kUnavailable);
    if (!may_pass || Now() >= deadline) return reply;
    PCACHE_TRY(SleepFor(pause));
  }
}

Result<pb::ReadBlobReply> ReadRouter::ReadOnce(const pb::ReadBlobRequest& request,
                                               rpc::Payload& payload) {
  if (HomeAnswers()) {
    Result<pb::ReadBlobReply> reply = view_.worker(home_).Call(rpc::kReadBlob, request, payload);
    // Without a key, that means that it could not reach a holder. Perhaps this client can.
    const bool cut_off = request.blob().key().empty() && Is(reply, Code::kUnavailable);
    if (!WentUnanswered(reply) && !cut_off) return reply;
  }
  pb::ReadBlobReply reply;
  const BlobId id = BlobId::FromBytes(request.blob().id());
  if (const std::optional<bool> missed = buffer_.Take(id, request.offset(), payload.reply)) {
    reply.set_missed(*missed);
  } else {
    reply = PCACHE_TRY(peers_->Read(request, payload.reply));
  }
  payload.reply_size = payload.reply.size();
  return reply;
}

Result<pb::FetchBlobsReply> ReadRouter::Fetch(const pb::FetchBlobsRequest& request) {
  pb::FetchBlobsReply all;
  all.set_accepted(request.ranges_size());
  if (request.purpose() == pb::FetchBlobsRequest::WARM) {
    PCACHE_TRY(residency_.Warm(request));
    return all;
  }
  const bool for_this_node = request.reach() == pb::ANYWHERE;
  if (for_this_node && HomeAnswers()) {
    Result<pb::FetchBlobsReply> reply = view_.worker(home_).Call(rpc::kFetchBlobs, request);
    if (!WentUnanswered(reply)) return reply;
  }
  if (!for_this_node || request.purpose() != pb::FetchBlobsRequest::READ_AHEAD) {
    all.set_accepted(PCACHE_TRY(HintOwners(request)));
    return all;
  }
  // The owners can go further ahead than memory here allows, and the reader need not wait for that.
  hinter_.TrySubmit([this, request] { std::ignore = HintOwners(request); });
  for (const pb::FetchBlobsRequest::Range& range : request.ranges()) {
    buffer_.Expect(range.blob(), {range.offset(), range.length()});
  }
  return all;
}

Result<uint32_t> ReadRouter::HintOwners(const pb::FetchBlobsRequest& request) {
  const std::vector<FetchShare> shares =
      ShareOut(*view_.map(), request, 1, [&](WorkerId worker) { return view_.IsSuspect(worker); });
  std::vector<uint32_t> taken(shares.size() + 1, request.ranges_size());
  PCACHE_TRY(fan_out_.Run(shares.size(), [&](size_t i) -> Status {
    const auto reply = view_.worker(shares[i].worker).Call(rpc::kFetchBlobs, shares[i].request);
    if (WentUnanswered(reply)) return {};  // Only a hint, and not worth offering again.
    const uint32_t accepted = PCACHE_TRY(reply).accepted();
    if (accepted < shares[i].sources.size()) taken[i] = shares[i].sources[accepted];
    return {};
  }));
  return std::ranges::min(taken);
}

Result<pb::Loan> ReadRouter::Borrow(const pb::BorrowBlobRequest& request, rpc::Payload& payload) {
  if (!HomeAnswers()) return Fail(Code::kNotCached, "no worker on this node has a file to lend");
  const BlobId id = BlobId::FromBytes(request.id());
  PCACHE_TRY(writes_.Settle(id));
  pb::BorrowBlobRequest granted = request;
  if (request.grant().empty()) granted.set_grant(writes_.GrantFor(id));
  return view_.worker(home_).Call(rpc::kBorrowBlob, granted, payload);
}

// A worker that misses this notices later that the descriptor is closed.
Result<pb::Empty> ReadRouter::Return(const pb::Loan& loan) {
  if (!HomeAnswers()) return pb::Empty();
  return view_.worker(home_).Call(rpc::kReturnBlob, loan);
}

}  // namespace pcache::client
