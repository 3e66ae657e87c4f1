#include "client/blob_writer.h"

#include <algorithm>
#include <set>

#include "base/limits.h"
#include "base/written_blob.h"
#include "rpc/grant.h"

namespace pcache::client {
namespace {

constexpr size_t kMaxWriteStreams = 16;
// Smaller scattered writes share a blob.
constexpr size_t kMinWriteForNewStream = 64 * kKiB;
constexpr uint64_t kMinRetiredBytes = 64 * kMiB;

}  // namespace

BlobWriter::Stream& BlobWriter::StreamFor(uint64_t offset, size_t length, LeaseId lease) {
  if (!streams_.empty() && streams_.front().lease != lease) RetireAll();
  std::erase_if(streams_, [&](const Stream& stream) {
    const bool full = length > kMaxWrittenBlobBytes - stream.length;
    if (full) retired_.add_ids(stream.blob.bytes());
    return full;
  });
  auto chosen = std::ranges::find(streams_, offset, &Stream::next_offset);
  if (chosen == streams_.end()) {
    const bool large = length >= kMinWriteForNewStream;
    if (streams_.empty() || (large && streams_.size() < kMaxWriteStreams)) {
      return streams_.emplace_back(Stream{.blob = session_.blobs().Begin(lease), .lease = lease});
    }
    chosen = streams_.begin();
  }
  std::rotate(chosen, std::next(chosen), streams_.end());
  return streams_.back();
}

Result<Extent> BlobWriter::Append(uint64_t offset, ByteView bytes, LeaseId lease) {
  Stream& stream = StreamFor(offset, bytes.size(), lease);
  const Extent extent{offset, bytes.size(), stream.blob, stream.length, true};
  pb::AppendBlobRequest request;
  request.set_id(stream.blob.bytes());
  request.set_lease(lease);
  request.set_grant(session_.grant());
  // One node's worker dies with its mount, whose successor needs the bytes.
  request.set_flush(session_.estate() != nullptr && !session_.in_cluster());
  for (size_t done = 0; done < bytes.size(); done += kMaxPayloadBytes) {
    request.set_offset(stream.length + done);
    rpc::Payload payload{.request =
                             bytes.subspan(done, std::min(bytes.size() - done, kMaxPayloadBytes))};
    if (auto appended = worker_.Call(rpc::kAppendBlob, request, payload); !appended) {
      // Its length is now unknown.
      retired_.add_ids(request.id());
      streams_.pop_back();
      return std::unexpected(std::move(appended).error());
    }
  }
  stream.length += bytes.size();
  stream.next_offset = extent.end();
  return extent;
}

void BlobWriter::RetireAll() {
  for (const Stream& stream : streams_) retired_.add_ids(stream.blob.bytes());
  streams_.clear();
}

void BlobWriter::RetireWasteful(const ExtentMap& file) {
  std::erase_if(streams_, [&](const Stream& stream) {
    if (stream.length < kMinRetiredBytes) return false;
    uint64_t dirty_bytes = 0;
    for (const Extent& extent : file.All()) {
      if (extent.blob == stream.blob && extent.dirty) dirty_bytes += extent.length;
    }
    // A file that is still growing quickly stays one blob, which passthrough needs.
    if (dirty_bytes >= std::min(stream.length / 2, kMinRetiredBytes)) return false;
    retired_.add_ids(stream.blob.bytes());
    return true;
  });
}

void BlobWriter::SealRetired() {
  if (retired_.ids().empty()) return;
  // Unsealed, they merely cannot be lent until they are released.
  std::ignore = worker_.Call(rpc::kSealBlobs, retired_);
  FinishRetired();
}

void BlobWriter::AbandonAll() {
  RetireAll();
  // One node's worker takes a seal for the last word. A cluster's waits for the master's.
  if (session_.in_cluster()) SealRetired();
  FinishRetired();
}

void BlobWriter::FinishRetired() {
  for (const std::string& id : retired_.ids()) session_.blobs().Finish(BlobId::FromBytes(id));
  retired_.Clear();
}

void AddToFlush(pb::FlushBlobsRequest& flush, const Session& session,
                std::span<const Extent> extents, const pb::Content& content) {
  std::set<BlobId> blobs;
  for (const Extent& extent : extents) {
    if (!extent.blob) continue;
    if (blobs.insert(extent.blob).second) flush.add_ids(extent.blob.bytes());
    if (!session.in_cluster()) continue;
    pb::FlushBlobsRequest::Range& range = *flush.add_ranges();
    range.set_id(extent.blob.bytes());
    range.set_offset(extent.blob_offset);
    range.set_length(extent.length);
    range.set_grant(WriterOf(extent.blob) == session.lease()
                        ? session.grant()
                        : std::string(rpc::GrantIn(content, extent.blob)));
  }
}

}  // namespace pcache::client
