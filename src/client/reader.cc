#include "client/reader.h"

#include <algorithm>

#include "base/limits.h"
#include "rpc/grant.h"

namespace pcache::client {

Reader::Plan Reader::Prepare(const Layout& layout, ByteRange range) {
  Plan plan{range, layout.extents.Slice(range), layout.committed.base()};
  for (const Extent& extent : plan.extents) {
    const std::string_view grant = rpc::GrantIn(layout.committed, extent.blob);
    if (!grant.empty()) plan.grants.emplace(extent.blob, grant);
  }
  const std::scoped_lock lock(mutex_);
  plan.first = !std::exchange(used_, true);
  if (const auto ahead = read_ahead_.Observe(range, layout.size)) {
    for (const Extent& extent : layout.extents.Slice(*ahead)) {
      if (!extent.dirty && (prefer_base_ || IsInBase(extent, plan.base))) {
        AddFetchRange(plan.ahead, plan.base, extent.range());
      }
    }
  }
  return plan;
}

Result<bool> Reader::Read(const Plan& plan, ByteBuffer out) {
  // Only a hint: if it fails, the read says why.
  if (!plan.ahead.ranges().empty()) std::ignore = worker_.Call(rpc::kFetchBlobs, plan.ahead);

  bool missed = false;
  size_t filled = 0;
  for (const Extent& extent : plan.extents) {
    const size_t start = extent.offset - plan.range.offset;
    std::ranges::fill(out.subspan(filled, start - filled), std::byte{0});
    missed |= PCACHE_TRY(ReadExtent(plan, extent, out.subspan(start, extent.length)));
    filled = start + extent.length;
  }
  std::ranges::fill(out.subspan(filled), std::byte{0});
  return missed;
}

Result<bool> Reader::ReadExtent(const Plan& plan, const Extent& extent, ByteBuffer out) {
  if (extent.dirty || !IsInBase(extent, plan.base)) {
    pb::Blob written;
    written.set_id(extent.blob.bytes());
    if (const auto grant = plan.grants.find(extent.blob); grant != plan.grants.end()) {
      written.set_grant(grant->second);
    }
    Result<bool> read = ReadBlob(std::move(written), extent.blob_offset, out, plan.first);
    if (read || extent.dirty || Is(read, Code::kInterrupted)) return read;
    prefer_base_ = true;
  }
  return ReadBlob(plan.base, extent.offset, out, plan.first);
}

Result<bool> Reader::ReadBlob(pb::Blob blob, uint64_t offset, ByteBuffer out, bool first) {
  pb::ReadBlobRequest request;
  *request.mutable_blob() = std::move(blob);
  request.set_background(background_);
  bool missed = false;
  for (size_t done = 0; done < out.size(); done += kMaxPayloadBytes) {
    request.set_offset(offset + done);
    request.set_new_use(first && done == 0 && !background_);
    rpc::Payload payload{.reply = out.subspan(done, std::min(out.size() - done, kMaxPayloadBytes))};
    missed |= PCACHE_TRY(worker_.Call(rpc::kReadBlob, request, payload)).missed();
    if (payload.reply_size != payload.reply.size()) {
      return Fail(Code::kIo, "the worker sent {} bytes for {}", payload.reply_size,
                  payload.reply.size());
    }
  }
  return missed;
}

bool IsInBase(const Extent& extent, const pb::Blob& base) {
  return extent.blob == BlobId::FromBytes(base.id()) && extent.blob_offset == extent.offset;
}

void AddFetchRange(pb::FetchBlobsRequest& request, const pb::Blob& blob, ByteRange range) {
  if (!request.ranges().empty()) {
    auto& last = *request.mutable_ranges()->rbegin();
    if (last.offset() + last.length() == range.offset && last.blob().id() == blob.id()) {
      last.set_length(last.length() + range.length);
      return;
    }
  }
  auto& added = *request.add_ranges();
  *added.mutable_blob() = blob;
  added.set_offset(range.offset);
  added.set_length(range.length);
}

}  // namespace pcache::client
