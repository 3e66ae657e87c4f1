#include "worker/cluster/keeper.h"

#include <algorithm>
#include <map>

#include "base/cancel.h"
#include "base/written_blob.h"
#include "rpc/holding_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::worker {
namespace {

constexpr uint64_t kHoldStepBytes = 2 * kMiB;

}  // namespace

Status StripeKeeper::Append(const pb::AppendBlobRequest& request, ByteView bytes) {
  const BlobId id = BlobId::FromBytes(request.id());
  rpc::Payload payload{.request = bytes};
  auto appended = local_.Call(rpc::kAppendBlob, request, payload);
  const bool out_of_step = Is(appended, Code::kNotCached) || Is(appended, Code::kInvalid) ||
                           Is(appended, Code::kConflict);
  if (out_of_step && id != WholeOf(id)) {
    Status extended = Extend(id, request.offset());
    if (Is(extended, Code::kUnreachable) || Is(extended, Code::kCorrupt)) {
      extended.error().code = Code::kNotCached;
    }
    PCACHE_TRY(std::move(extended));
    appended = local_.Call(rpc::kAppendBlob, request, payload);
  }
  PCACHE_TRY(std::move(appended));
  return {};
}

pb::HoldReply StripeKeeper::Hold(const pb::HoldRequest& request, bool may_copy) {
  std::vector<Result<BlobId>> places;
  std::map<BlobId, Status> flushed;
  std::vector<BlobId> ids;
  for (const pb::HoldRequest::Stripe& stripe : request.stripes()) {
    const auto& place = places.emplace_back(Obtain(stripe, may_copy && !stripe.only_if_held()));
    if (place && flushed.try_emplace(*place).second) ids.push_back(*place);
  }
  // One bad blob or disk must not disqualify the others.
  if (!ids.empty() && !Flush(ids, request.durable())) {
    for (auto& [id, status] : flushed) status = Flush({&id, 1}, request.durable());
  }

  pb::HoldReply reply;
  for (const Result<BlobId>& place : places) {
    pb::HoldReply::Outcome& outcome = *reply.add_outcomes();
    if (place && flushed.at(*place)) continue;
    const Error& error = place ? flushed.at(*place).error() : place.error();
    // What went wrong with our own copy says nothing about the other workers'.
    outcome.set_code(static_cast<uint32_t>(place ? Code::kIo : error.code));
    outcome.set_error(error.message);
  }
  return reply;
}

// A release may follow at once, but only of a blob that will never be needed again. And a piece
// that is made after the release is released in its turn.
Result<BlobId> StripeKeeper::Obtain(const pb::HoldRequest::Stripe& stripe, bool may_copy) {
  const BlobId whole = BlobId::FromBytes(stripe.blob());
  const BlobId piece = PieceOf(whole, stripe.index());
  for (const BlobId id : {whole, piece}) {
    const uint64_t length = OffsetOfPiece(piece) - OffsetOfPiece(id) + stripe.length();
    const auto held = PCACHE_TRY(FindDirty(id));
    if (held && !held->damaged() && !held->set_aside() && held->length() >= length) return id;
  }
  if (!may_copy) return Fail(Code::kNotCached, "it does not have the stripe");
  PCACHE_TRY(Extend(piece, stripe.length()));
  return piece;
}

// Everyone who appends to a piece has the same bytes for it, so they need not take turns.
Status StripeKeeper::Extend(BlobId piece, uint64_t length) {
  PCACHE_TRY(Reopen(piece, false));
  const auto held = PCACHE_TRY(FindDirty(piece)).value_or(pb::ListDirtyReply::Item());
  if (held.set_aside()) return Fail(Code::kIo, "its disk is set aside");
  if (held.damaged()) return Replace(piece, std::max(length, held.length()));
  std::string buffer;
  for (uint64_t offset = held.length(); offset < length; offset += buffer.size()) {
    buffer.resize(std::min(kHoldStepBytes, length - offset));
    PCACHE_TRY(Fetch(piece, offset, AsBuffer(buffer)));
    PCACHE_TRY(Store(piece, offset, AsBytes(buffer)));
  }
  return {};
}

// Its good blocks may be the last there are, so it goes only once all of it was found elsewhere.
Status StripeKeeper::Replace(BlobId piece, uint64_t length) {
  std::string bytes(length, '\0');
  for (uint64_t offset = 0; offset < length; offset += kHoldStepBytes) {
    const ByteBuffer step =
        AsBuffer(bytes).subspan(offset, std::min(kHoldStepBytes, length - offset));
    PCACHE_TRY(Fetch(piece, offset, step));
  }
  PCACHE_TRY(Reopen(piece, true));
  return Store(piece, 0, AsBytes(bytes));
}

Status StripeKeeper::Reopen(BlobId piece, bool drop_damaged) {
  pb::ReopenBlobRequest request;
  request.set_id(piece.bytes());
  request.set_lease(WriterOf(piece));
  request.set_drop_damaged(drop_damaged);
  PCACHE_TRY(local_.Call(rpc::kReopenBlob, request));
  return {};
}

Status StripeKeeper::Fetch(BlobId piece, uint64_t offset, ByteBuffer out) {
  if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
  pb::ReadBlobRequest request;
  request.mutable_blob()->set_id(WholeOf(piece).bytes());
  request.set_offset(OffsetOfPiece(piece) + offset);
  request.set_background(true);
  // A head's copy that is short or damaged elsewhere may still have this part.
  rpc::Payload payload{.reply = out};
  if (local_.Call(rpc::kReadBlob, request, payload)) return {};
  PCACHE_TRY(peers_.Read(request, out));
  return {};
}

Status StripeKeeper::Store(BlobId piece, uint64_t offset, ByteView bytes) {
  pb::AppendBlobRequest request;
  request.set_id(piece.bytes());
  request.set_offset(offset);
  request.set_lease(WriterOf(piece));
  request.set_impatient(true);
  rpc::Payload payload{.request = bytes};
  auto appended = local_.Call(rpc::kAppendBlob, request, payload);
  // It was dropped meanwhile, which must not pass for a search that found nothing.
  if (Is(appended, Code::kNotCached)) appended.error().code = Code::kConflict;
  PCACHE_TRY(std::move(appended));
  return {};
}

Status StripeKeeper::Flush(std::span<const BlobId> ids, bool durable) {
  pb::FlushBlobsRequest request;
  for (const BlobId id : ids) request.add_ids(id.bytes());
  request.set_durable(durable);
  request.set_impatient(true);
  PCACHE_TRY(local_.Call(rpc::kFlushBlobs, request));
  return {};
}

Result<std::optional<pb::ListDirtyReply::Item>> StripeKeeper::FindDirty(BlobId id) {
  pb::BlobIds request;
  request.add_ids(id.bytes());
  const pb::ListDirtyReply found = PCACHE_TRY(local_.Call(rpc::kStatDirty, request));
  return found.items().empty() ? std::nullopt : std::optional(found.items(0));
}

}  // namespace pcache::worker
