#include "worker/cluster/serving.h"

#include "cluster/stripes.h"
#include "rpc/worker_methods.h"

namespace pcache::worker {
namespace {

// The caller would take kUnreachable for this worker's own silence, and shun it.
template <typename Reply>
Result<Reply> AsOwnAnswer(Result<Reply> reply) {
  if (Is(reply, Code::kUnreachable)) reply.error().code = Code::kUnavailable;
  return reply;
}

}  // namespace

Serving::Serving(const Options& options, const Membership& membership, Parts parts)
    : membership_(membership),
      parts_(parts),
      keys_(parts.view, membership.secret),
      max_waiting_bytes_(options.memory_bytes / 8),
      demand_(parts.view, membership.id, parts.local.cache(), options.replica_linger),
      batches_(parts.local.reader()),
      shedder_("pcache-shed", [this, pause = options.upkeep_interval] {
        demand_.ShedIdle();
        return pause;
      }) {}

void Serving::Register(rpc::Dispatcher& dispatcher) {
  const auto open = [&](auto method, auto member) {
    using Request = decltype(method)::Request;
    dispatcher.HandleForKeys(method, [this, member](const Request& request, rpc::Payload& payload) {
      return AsOwnAnswer((this->*member)(request, payload));
    });
  };
  open(rpc::kReadBlob, &Serving::Read);
  open(rpc::kReadBlobs, &Serving::ReadBatch);
  open(rpc::kFetchBlobs, &Serving::Fetch);
  open(rpc::kStatBlobs, &Serving::Stat);
  open(rpc::kBorrowBlob, &Serving::Borrow);
  open(rpc::kReturnBlob, &Serving::Return);
  open(rpc::kPinSet, &Serving::PinSet);
  open(rpc::kWorkerStatus, &Serving::Describe);
  dispatcher.Handle(rpc::kEvictBlobs, [this](const pb::BlobIds& request) {
    return parts_.pieces.Call(rpc::kEvictBlobs, request);
  });
  dispatcher.Handle(rpc::kPinBlobs, [this](const pb::PinBlobsRequest& request) {
    return parts_.pieces.Call(rpc::kPinBlobs, request);
  });
}

Result<pb::ReadBlobReply> Serving::Read(const pb::ReadBlobRequest& request, rpc::Payload& payload) {
  PCACHE_TRY(keys_.Read(payload, request.blob()));
  const BlobId id = PCACHE_TRY(ParseId(request.blob().id()));
  const ByteBuffer out = payload.reply;
  PCACHE_TRY(CheckExtent(0, request.blob().size()));
  PCACHE_TRY(CheckExtent(request.offset(), out.size()));
  const bool keyed = !request.blob().key().empty();

  pb::ReadBlobReply reply;
  if (request.reach() == pb::ANYWHERE) {
    demand_.NoteLocal(id, {request.offset(), out.size()});
    reply.set_missed(
        PCACHE_TRY(keyed ? ReadObject(id, request, out) : ReadWritten(id, request, out)));
  } else if (request.reach() == pb::UPSTREAM && keyed) {
    reply.set_spread(demand_.NoteRemote(id, request, out.size()));
    reply.set_missed(!AnswerWithExcerpt(id, request, payload) &&
                     PCACHE_TRY(ReadForOthers(id, request, out)));
  } else if (!AnswerWithExcerpt(id, request, payload)) {
    PCACHE_TRY(parts_.pieces.Read(id, request.offset(), out, UseOf(request)));
  }
  if (request.reach() != pb::ANYWHERE) served_bytes_ += out.size();
  payload.reply_size = out.size();
  return reply;
}

Result<pb::ReadBlobReply> Serving::ReadBatch(const pb::ReadBlobsRequest& request,
                                             rpc::Payload& payload) {
  PCACHE_TRY(keys_.Admit(payload));
  for (const pb::Blob& blob : request.blobs()) PCACHE_TRY(keys_.Read(payload, blob));
  if (request.reach() == pb::ANYWHERE) return batches_.Read(request, payload);

  uint64_t waiting = 0;
  Result<pb::ReadBlobReply> reply = batches_.Read(request, payload, [&]() -> Status {
    waiting = payload.reply.size();
    if (waiting_bytes_.fetch_add(waiting) < max_waiting_bytes_) return {};
    return Fail(Code::kWouldBlock, "too many reads wait; read these one at a time");
  });
  waiting_bytes_ -= waiting;
  if (reply) served_bytes_ += payload.reply_size;
  return reply;
}

bool Serving::AnswerWithExcerpt(BlobId id, const pb::ReadBlobRequest& request,
                                rpc::Payload& payload) {
  if (!payload.takes_excerpt) return false;
  payload.excerpt =
      parts_.pieces.FindExcerpt(id, {request.offset(), payload.reply.size()}, UseOf(request))
          .value_or(rpc::Excerpt());
  return payload.excerpt.file != nullptr;
}

Result<bool> Serving::ReadObject(BlobId id, const pb::ReadBlobRequest& request, ByteBuffer out) {
  const ByteRange range{request.offset(), out.size()};
  const ByteRange first = cluster::FirstStripeOf(range);
  if (first != range && range.end() <= request.blob().size()) {
    // The other stripes have other owners, who need not wait for the first.
    const Fetcher::Wanted rest{
        std::make_shared<const Source>(SourceOf(id, request.blob(), request.reach())),
        {first.end(), range.end() - first.end()}};
    parts_.local.fetcher().Enqueue({&rest, 1}, Arrival::kReadAhead);
  }
  return parts_.local.reader().Read(id, request, out);
}

Result<bool> Serving::ReadForOthers(BlobId id, const pb::ReadBlobRequest& request, ByteBuffer out) {
  // A piece serves others as it is. Only this node's readers gain from having one whole file.
  if (parts_.pieces.Read(id, request.offset(), out, UseOf(request))) return false;
  // Reads that wait for a stalled origin must not take all of the server's buffers from hits.
  const bool crowded = waiting_bytes_.fetch_add(out.size()) >= max_waiting_bytes_;
  Result<bool> missed =
      crowded && out.size() > 1
          ? Fail(Code::kWouldBlock, "too many reads wait; wait for one byte first")
          : ReadObject(id, request, out);
  waiting_bytes_ -= out.size();
  return missed;
}

Result<bool> Serving::ReadWritten(BlobId id, const pb::ReadBlobRequest& request, ByteBuffer out) {
  Reader& reader = parts_.local.reader();
  const bool keeps = !request.background() &&
                     request.offset() + out.size() <= request.blob().size() &&
                     parts_.local.fetcher().CanFetch(id, request.blob());
  if (keeps) {
    // If that fails, the way below tells a damaged copy from a missing one.
    Result<bool> missed = reader.Read(id, request, out);
    if (!Is(missed, Code::kNotCached)) return missed;
  }
  // No one worker need have all of a read that spans stripes.
  bool missed = false;
  for (const ByteRange part : cluster::CutAt(kStripeBytes, {request.offset(), out.size()})) {
    const ByteBuffer room = out.subspan(part.offset - request.offset(), part.length);
    const Status here = parts_.pieces.Read(id, part.offset, room, UseOf(request));
    if (here) continue;
    pb::ReadBlobRequest passed_on = request;
    passed_on.set_offset(part.offset);
    const Status elsewhere = parts_.supplier.ReadFromPeers(passed_on, room);
    // A hold may have brought it here, and its source let go, while the others were asked.
    if (!elsewhere && parts_.pieces.Read(id, part.offset, room, UseOf(request))) continue;
    PCACHE_TRY(Is(elsewhere, Code::kNotCached) && !Is(here, Code::kNotCached) ? here : elsewhere);
    if (!request.background()) reader.CountMiss(part.length);
    missed = true;
  }
  return missed;
}

Result<pb::FetchBlobsReply> Serving::Fetch(const pb::FetchBlobsRequest& request,
                                           rpc::Payload& payload) {
  PCACHE_TRY(keys_.Admit(payload));
  pb::FetchBlobsRequest lacking = request;
  for (pb::FetchBlobsRequest::Range& wanted : *lacking.mutable_ranges()) {
    PCACHE_TRY(keys_.Read(payload, wanted.blob()));
    const BlobId id = BlobId::FromBytes(wanted.blob().id());
    const ByteRange range{wanted.offset(), wanted.length()};
    // More replicas are for this node's readers too.
    if (request.reach() == pb::ANYWHERE || request.replicas() > 1) continue;
    if (!parts_.pieces.Covers(id, range)) continue;
    if (request.purpose() == pb::FetchBlobsRequest::WARM) parts_.pieces.Refresh(id, range);
    wanted.set_length(0);
  }
  return parts_.pieces.Call(rpc::kFetchBlobs, lacking);
}

Result<pb::StatBlobsReply> Serving::Stat(const pb::StatBlobsRequest& request,
                                         rpc::Payload& payload) {
  PCACHE_TRY(keys_.Admit(payload));
  pb::StatBlobsReply reply;
  for (const pb::StatBlobsRequest::Range& range : request.ranges()) {
    const BlobId id = PCACHE_TRY(ParseId(range.id()));
    PCACHE_TRY(keys_.Read(payload, id, range.grant()));
    *reply.add_states() = PCACHE_TRY(parts_.pieces.Stat(id, {range.offset(), range.length()}));
  }
  return reply;
}

Result<pb::Loan> Serving::Borrow(const pb::BorrowBlobRequest& request, rpc::Payload& payload) {
  const BlobId id = PCACHE_TRY(ParseId(request.id()));
  PCACHE_TRY(keys_.Read(payload, id, request.grant()));
  if (!payload.takes_descriptor) {
    return Fail(Code::kNotCached, "a file can be lent only over the worker's Unix socket");
  }
  Cache::Lent lent = PCACHE_TRY(parts_.local.cache().Borrow(id, request, payload.access_key));
  payload.descriptor = std::move(lent.descriptor);
  pb::Loan loan;
  loan.set_id(lent.loan);
  return loan;
}

Result<pb::Empty> Serving::Return(const pb::Loan& loan, rpc::Payload& payload) {
  PCACHE_TRY(keys_.Admit(payload));
  PCACHE_TRY(parts_.local.cache().Return(loan.id(), payload.access_key));
  return pb::Empty();
}

Result<pb::Empty> Serving::PinSet(const pb::PinSetRequest& set, rpc::Payload& payload) {
  PCACHE_TRY(keys_.Admit(payload));
  for (const pb::Blob& blob : set.blobs()) {
    PCACHE_TRY(keys_.Read(payload, PCACHE_TRY(ParseId(blob.id())), blob.grant()));
  }
  return parts_.pieces.Call(rpc::kPinBlobs, PinsOfSet(set, payload.access_key));
}

Result<pb::WorkerStatus> Serving::Describe(const pb::Empty& request, rpc::Payload& payload) {
  PCACHE_TRY(keys_.Admit(payload));
  pb::WorkerStatus status = PCACHE_TRY(parts_.pieces.Call(rpc::kWorkerStatus, request));
  status.set_id(membership_.id);
  status.set_run(membership_.run);
  status.set_peer_bytes(parts_.supplier.peer_bytes());
  status.set_served_bytes(served_bytes_);
  status.set_hedged_reads(parts_.peers.hedged_reads());
  status.set_extra_replicas(demand_.CountExtras());
  *status.mutable_transport() = parts_.view.transport();
  if (payload.access_key.empty()) return status;
  for (pb::WorkerStatus::Disk& disk : *status.mutable_disks()) {
    disk.clear_path();
    if (!disk.failure().empty()) disk.set_failure("set aside");  // The reason names files.
  }
  return status;
}

}  // namespace pcache::worker
