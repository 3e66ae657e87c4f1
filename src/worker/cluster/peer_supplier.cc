#include "worker/cluster/peer_supplier.h"

#include <algorithm>

#include "cluster/stripes.h"
#include "rpc/worker_methods.h"
#include "worker/layout.h"

namespace pcache::worker {
namespace {

// What one call to a peer brings: all of a small blob, and little enough for a fetch to buffer.
constexpr uint64_t kPeerStepBytes = kLargeBlobBytes;
// Lets a fetch be passed on a little further than this worker's map says it need be.
constexpr uint32_t kSpareHops = 2;

pb::ReadBlobRequest PeerRequestFor(const Source& source, const Route& route) {
  pb::ReadBlobRequest request;
  pb::Blob& blob = *request.mutable_blob();
  blob.set_id(source.id.bytes());
  blob.set_size(source.size);
  blob.set_link(source.link);
  blob.set_key(source.key);
  blob.set_version(source.version);
  request.set_hops(route.hops);
  return request;
}

}  // namespace

// On the head, the id is reserved for the writer's appends.
bool PeerSupplier::OffersKeyless(BlobId id) const {
  return MayBeWritten(id) && HeadTagOf(id) != HeadTagOf(self_);
}

// Hops fall with each worker that a fetch is passed to. So however their maps differ, no two
// fetches can wait for each other, and the last goes to the origin.
Route PeerSupplier::Plan(const Source& source, uint64_t offset) {
  const uint32_t place = cluster::PlaceOf(*view_.map(), self_, source.id, StripeOf(offset));
  const bool asks_upstream = place > 0 && !source.key.empty();
  return {.end = RoundDown(offset, kStripeBytes) + kStripeBytes,
          .hops = asks_upstream ? std::min(place + kSpareHops, source.max_hops - 1) : 0,
          .tenure = place == 0 ? Tenure::kOwn : Tenure::kSpare};
}

Status PeerSupplier::Read(const Source& source, const Route& route, ByteRange range,
                          const Sink& sink) {
  pb::ReadBlobRequest request = PeerRequestFor(source, route);
  const auto buffer =
      std::make_unique_for_overwrite<std::byte[]>(std::min(range.length, kPeerStepBytes));
  Stage stage = Stage::kOwnPiece;
  while (range.length > 0 && stage != Stage::kOrigin) {
    const ByteBuffer step(buffer.get(), std::min(range.length, kPeerStepBytes));
    request.set_offset(range.offset);
    request.set_ahead(range.length - step.size());
    Status read = Try(stage, source, request, step);
    if (Is(read, Code::kNotCached) && (stage != Stage::kCopies || !source.key.empty())) {
      stage = static_cast<Stage>(std::to_underlying(stage) + 1);
      continue;
    }
    PCACHE_TRY(std::move(read));
    PCACHE_TRY(sink(step));
    range = {range.offset + step.size(), range.length - step.size()};
  }
  return range.length > 0 ? Supplier::Read(source, route, range, sink) : Status();
}

Status PeerSupplier::Try(Stage stage, const Source& source, pb::ReadBlobRequest& request,
                         ByteBuffer out) {
  if (stage == Stage::kOwnPiece && MayBeWritten(source.id) &&
      request.offset() < kMaxWrittenBlobBytes) {
    pb::ReadBlobRequest piece;
    piece.mutable_blob()->set_id(PieceOf(source.id, StripeOf(request.offset())).bytes());
    piece.set_offset(request.offset() % kStripeBytes);
    piece.set_background(true);
    rpc::Payload payload{.reply = out};
    if (local_.Call(rpc::kReadBlob, piece, payload)) return {};
  } else if (stage == Stage::kUpstream && request.hops() > 0) {
    request.set_reach(source.relayed ? pb::UPSTREAM : pb::ANYWHERE);
    Status read = ReadFromPeers(request, out);
    if (!Is(read, Code::kUnreachable)) return read;
  } else if (stage == Stage::kCopies) {
    request.set_reach(pb::NOWHERE);
    Status read = ReadFromPeers(request, out);
    if (read || source.key.empty() || Is(read, Code::kInterrupted)) return read;
  }
  return std::unexpected(Error{Code::kNotCached});
}

Status PeerSupplier::ReadFromPeers(const pb::ReadBlobRequest& request, ByteBuffer out) {
  PCACHE_TRY(peers_.Read(request, out));
  peer_bytes_ += out.size();
  return {};
}

}  // namespace pcache::worker
