#include "rpc/batch.h"

#include "base/ids.h"
#include "base/limits.h"

namespace pcache::rpc {

Result<std::vector<ByteBuffer>> DivideRoom(const pb::ReadBlobsRequest& request, ByteBuffer room) {
  if (request.blobs_size() > kMaxBatchBlobs || request.ranges_size() > kMaxBatchRanges ||
      room.size() > kMaxPayloadBytes) {
    return Fail(Code::kTooLarge, "a batch has at most {} blobs, {} ranges and {} bytes",
                kMaxBatchBlobs, kMaxBatchRanges, kMaxPayloadBytes);
  }
  for (const pb::Blob& blob : request.blobs()) {
    if (!BlobId::FromBytes(blob.id()) || blob.key().empty() || blob.size() > kMaxFileBytes) {
      return Fail(Code::kInvalid, "each blob of a batch needs an id, a key and a possible size");
    }
  }
  std::vector<ByteBuffer> parts;
  parts.reserve(request.ranges_size());
  for (const pb::ReadBlobsRequest::Range& range : request.ranges()) {
    if (std::cmp_greater_equal(range.blob(), request.blobs_size())) {
      return Fail(Code::kInvalid, "the batch has no blob {}", range.blob());
    }
    const pb::Blob& blob = request.blobs(static_cast<int>(range.blob()));
    if (range.offset() > blob.size() || range.length() > blob.size() - range.offset()) {
      return Fail(Code::kInvalid, "cannot read {} bytes at {} of {}, which has {}", range.length(),
                  range.offset(), blob.key(), blob.size());
    }
    if (range.length() > room.size()) return Fail(Code::kInvalid, "the batch outgrows its room");
    parts.push_back(room.first(range.length()));
    room = room.subspan(range.length());
  }
  if (!room.empty()) return Fail(Code::kInvalid, "the batch does not fill its room");
  return parts;
}

pb::ReadBlobRequest SingleRead(const pb::ReadBlobsRequest& request, size_t range) {
  const pb::ReadBlobsRequest::Range& wanted = request.ranges(static_cast<int>(range));
  pb::ReadBlobRequest single;
  *single.mutable_blob() = request.blobs(static_cast<int>(wanted.blob()));
  single.set_offset(wanted.offset());
  single.set_reach(request.reach());
  return single;
}

}  // namespace pcache::rpc
