#include "worker/cluster/releaser.h"

#include <algorithm>
#include <set>

#include "base/cancel.h"
#include "base/log.h"
#include "base/written_blob.h"
#include "cluster/link_channel.h"
#include "rpc/upkeep_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::worker {
namespace {

constexpr uint32_t kBlobsPerJudgement = 512;
// A link whose store is down must not hold up the others for long.
constexpr Duration kJudgementPatience = 5s;

// Sorts before every blob of the link, and after those of lower numbers.
BlobId StartOfLink(uint32_t number) { return {uint64_t{number} << kLeaseRandomBits, 0}; }

}  // namespace

Duration Releaser::Step() {
  const Instant began = Now();
  if (const Status done = ReleaseAll(); !done) {
    LogDebug("releasing persisted blobs: {}", done.error().message);
  }
  // A pass asks about every dirty blob, so there are fewer when there are many.
  return std::clamp<Duration>(10 * (Now() - began), 250ms, 5s);
}

// What a one-node mount left in this directory has number 0, and is not ours to judge.
Status Releaser::ReleaseAll() {
  Status outcome;
  for (uint32_t number = 1; number <= kMaxLinkNumber && !Cancelled(); ++number) {
    const std::vector<BlobId> next = PCACHE_TRY(List(StartOfLink(number), 1));
    if (next.empty()) break;
    number = LinkNumberOf(WriterOf(next.front()));
    if (Status released = ReleaseLink(number); !released) outcome = std::move(released);
  }
  return outcome;
}

Status Releaser::ReleaseLink(uint32_t link_number) {
  for (BlobId after = StartOfLink(link_number);;) {
    std::vector<BlobId> ids = PCACHE_TRY(List(after, kBlobsPerJudgement));
    std::erase_if(ids, [&](BlobId id) { return LinkNumberOf(WriterOf(id)) != link_number; });
    if (ids.empty()) return {};
    after = ids.back();

    // A link is older than its blobs, so only a map newer than the list shows that it was removed.
    auto map = view_.map();
    if (map->LinkOfLease(WriterOf(after)) == nullptr) map = PCACHE_TRY(view_.Refresh());
    if (const pb::Link* link = map->LinkOfLease(WriterOf(after))) {
      PCACHE_TRY(Judge(link->id(), ids));
      continue;
    }
    pb::ReleaseBlobsRequest release;
    for (const BlobId id : ids) release.add_dead(id.bytes());
    PCACHE_TRY(local_.Call(rpc::kReleaseBlobs, release));
  }
}

Result<std::vector<BlobId>> Releaser::List(BlobId after, uint32_t limit) {
  pb::ListDirtyRequest request;
  request.set_after(after.bytes());
  request.set_limit(limit);
  const pb::ListDirtyReply dirty = PCACHE_TRY(local_.Call(rpc::kListDirty, request));
  std::vector<BlobId> ids;
  for (const auto& item : dirty.items()) ids.push_back(BlobId::FromBytes(item.id()));
  return ids;
}

Status Releaser::Judge(LinkId link, std::span<const BlobId> ids) {
  pb::JudgeBlobsRequest judge;
  BlobId previous;
  for (const BlobId id : ids) {
    if (std::exchange(previous, WholeOf(id)) == WholeOf(id)) continue;
    auto& item = *judge.add_items();
    item.set_id(WholeOf(id).bytes());
    // Sealed here or not: our restart seals everything, and the writer lives on.
    item.set_lease(WriterOf(id));
  }
  const CancelScope patience([deadline = Now() + kJudgementPatience] { return Now() > deadline; });
  const pb::JudgeBlobsReply verdict =
      PCACHE_TRY(cluster::LinkChannel(view_.master(), link).Call(rpc::kJudgeBlobs, judge));

  const std::set<std::string> released(verdict.released().begin(), verdict.released().end());
  pb::ReleaseBlobsRequest release;
  for (const BlobId id : ids) {
    if (released.contains(WholeOf(id).bytes())) release.add_clean(id.bytes());
  }
  if (!release.clean().empty()) PCACHE_TRY(local_.Call(rpc::kReleaseBlobs, release));
  return {};
}

}  // namespace pcache::worker
