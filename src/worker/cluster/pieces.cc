#include "worker/cluster/pieces.h"

#include <algorithm>

#include "cluster/stripes.h"
#include "rpc/worker_methods.h"

namespace pcache::worker {
namespace {

bool MayHavePieceAt(BlobId id, uint64_t offset) {
  return MayBeWritten(id) && offset < kMaxWrittenBlobBytes;
}

ByteRange WithinPiece(ByteRange range) { return {range.offset % kStripeBytes, range.length}; }

}  // namespace

Status Pieces::Invoke(uint32_t method, const rpc::Message& request, rpc::Message& reply,
                      rpc::Payload& payload) {
  if (method == rpc::kEvictBlobs.id) {
    auto evict = static_cast<const pb::BlobIds&>(request);
    AddPieces(*evict.mutable_ids());
    return calls_.Invoke(method, evict, reply, payload);
  }
  if (method == rpc::kPinBlobs.id) {
    auto pin = static_cast<const pb::PinBlobsRequest&>(request);
    for (const BlobId piece : AddPieces(*pin.mutable_ids())) {
      SetTenure(piece, {0, kStripeBytes}, Tenure::kOwn);
    }
    return calls_.Invoke(method, pin, reply, payload);
  }
  if (method == rpc::kReleaseBlobs.id) {
    auto release = static_cast<const pb::ReleaseBlobsRequest&>(request);
    AddPieces(*release.mutable_dead());
    PCACHE_TRY(calls_.Invoke(method, release, reply, payload));
    for (const std::string& id : release.clean()) YieldToOwners(BlobId::FromBytes(id));
    return {};
  }
  return calls_.Invoke(method, request, reply, payload);
}

Status Pieces::Read(BlobId id, uint64_t offset, ByteBuffer out, Use use) {
  for (const ByteRange part : cluster::CutAt(kStripeBytes, {offset, out.size()})) {
    const ByteBuffer room = out.subspan(part.offset - offset, part.length);
    Status whole = local_.reader().ReadIfCached(id, part.offset, room, use);
    if (whole) continue;
    if (!MayHavePieceAt(id, part.offset)) return whole;
    Status piece = local_.reader().ReadIfCached(PieceOf(id, StripeOf(part.offset)),
                                                WithinPiece(part).offset, room, use);
    if (!piece) return Is(piece, Code::kNotCached) ? whole : piece;
  }
  return {};
}

std::optional<rpc::Excerpt> Pieces::FindExcerpt(BlobId id, ByteRange range, Use use) {
  if (auto whole = local_.reader().FindExcerpt(id, range, use)) return whole;
  if (!MayHavePieceAt(id, range.offset) || cluster::FirstStripeOf(range) != range)
    return std::nullopt;
  return local_.reader().FindExcerpt(PieceOf(id, StripeOf(range.offset)), WithinPiece(range), use);
}

Result<pb::StatBlobsReply::State> Pieces::Stat(BlobId id, ByteRange range) {
  Cache& cache = local_.cache();
  pb::StatBlobsReply::State state = PCACHE_TRY(cache.Stat(id, range));
  if (!MayHavePieceAt(id, range.offset)) return state;
  if (state.cached_bytes() >= range.length && !state.damaged()) return state;
  range.length = std::min(range.length, kMaxWrittenBlobBytes - range.offset);

  const bool one_stripe = cluster::FirstStripeOf(range) == range;
  uint64_t sound_bytes = state.damaged() ? 0 : state.cached_bytes();
  const bool whole_is_sound = !state.damaged();
  for (const BlobId piece :
       one_stripe ? std::vector{PieceOf(id, StripeOf(range.offset))} : cache.PiecesOf(id)) {
    const uint64_t start = std::max(range.offset, OffsetOfPiece(piece));
    const uint64_t end = std::min(range.end(), OffsetOfPiece(piece) + kStripeBytes);
    if (start >= end) continue;
    const ByteRange part{start, end - start};
    const auto in_piece = PCACHE_TRY(cache.Stat(piece, WithinPiece(part)));
    const uint64_t in_whole = PCACHE_TRY(cache.Stat(id, part)).cached_bytes();
    const uint64_t more = in_piece.cached_bytes() - std::min(in_piece.cached_bytes(), in_whole);
    state.set_cached_bytes(state.cached_bytes() + more);
    state.set_used_at(std::max(state.used_at(), in_piece.used_at()));
    if (in_piece.damaged()) {
      state.set_damaged(true);
    } else {
      sound_bytes += whole_is_sound ? more : in_piece.cached_bytes();
    }
  }
  if (sound_bytes >= range.length) state.set_damaged(false);
  return state;
}

bool Pieces::Covers(BlobId id, ByteRange range) {
  if (!MayHavePieceAt(id, range.offset) || cluster::FirstStripeOf(range) != range) return false;
  const auto state = local_.cache().Stat(PieceOf(id, StripeOf(range.offset)), WithinPiece(range));
  return state && !state->damaged() && state->cached_bytes() == range.length;
}

void Pieces::Refresh(BlobId id, ByteRange range) {
  const BlobId piece = PieceOf(id, StripeOf(range.offset));
  if (Volume* volume = local_.cache().HomeOf(piece)) volume->Refresh(piece, WithinPiece(range));
}

std::vector<BlobId> Pieces::AddPieces(Ids& ids) {
  std::vector<BlobId> pieces;
  for (const std::string& bytes : ids) {
    const BlobId id = BlobId::FromBytes(bytes);
    if (MayBeWritten(id))
      std::ranges::copy(local_.cache().PiecesOf(id), std::back_inserter(pieces));
  }
  for (const BlobId piece : pieces) ids.Add(piece.bytes());
  return pieces;
}

void Pieces::SetTenure(BlobId id, ByteRange range, Tenure tenure) {
  if (Volume* volume = local_.cache().HomeOf(id)) volume->SetTenure(id, range, tenure);
}

void Pieces::YieldToOwners(BlobId written) {
  Volume* volume = local_.cache().HomeOf(written);
  const auto held = volume != nullptr ? volume->Find(written) : std::nullopt;
  if (!held) return;
  const std::shared_ptr<const cluster::Map> map = view_.map();
  for (const ByteRange part : cluster::CutAt(kStripeBytes, {0, held->length})) {
    const uint32_t stripe = StripeOf(OffsetOfPiece(written) + part.offset);
    if (cluster::PlaceOf(*map, self_, WholeOf(written), stripe) > 0) {
      volume->SetTenure(written, part, Tenure::kSpare);
    }
  }
}

}  // namespace pcache::worker
