#include "worker/batch_reader.h"

#include "rpc/batch.h"

namespace pcache::worker {
namespace {

// Each waits out a round trip to the origin. Half of the fetcher's are left for other readers.
constexpr size_t kBatchThreads = 64;

}  // namespace

BatchReader::BatchReader(Reader& reader)
    : reader_(reader), fan_out_("pcache-batch", kBatchThreads) {}

Result<pb::ReadBlobReply> BatchReader::Read(const pb::ReadBlobsRequest& request,
                                            rpc::Payload& payload, const MayWait& may_wait) {
  const std::vector<ByteBuffer> parts = PCACHE_TRY(rpc::DivideRoom(request, payload.reply));
  std::vector<Volume::Wanted> all;
  all.reserve(parts.size());
  for (const pb::ReadBlobsRequest::Range& range : request.ranges()) {
    const BlobId id = BlobId::FromBytes(request.blobs(static_cast<int>(range.blob())).id());
    all.push_back({id, range.offset(), parts[all.size()]});
  }
  if (request.unchecked()) reader_.ReadUnchecked(all);

  std::vector<size_t> missing;
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i].hit.bytes > 0) continue;
    Status cached = reader_.ReadIfCached(all[i].id, all[i].offset, all[i].out, Use::kContinuing);
    if (cached) continue;
    if (Is(cached, Code::kInterrupted) || request.reach() == pb::NOWHERE) {
      return std::unexpected(std::move(cached).error());
    }
    missing.push_back(i);
  }
  if (!missing.empty()) {
    if (may_wait) PCACHE_TRY(may_wait());
    PCACHE_TRY(fan_out_.Run(missing.size(), [&](size_t i) -> Status {
      const pb::ReadBlobRequest single = rpc::SingleRead(request, missing[i]);
      PCACHE_TRY(reader_.Read(BlobId::FromBytes(single.blob().id()), single, parts[missing[i]]));
      return {};
    }));
  }
  payload.reply_size = payload.reply.size();
  pb::ReadBlobReply reply;
  reply.set_missed(!missing.empty());
  return reply;
}

}  // namespace pcache::worker
