#include "client/residency.h"

#include <algorithm>
#include <atomic>
#include <random>

#include "base/hash.h"
#include "client/reader.h"
#include "cluster/fan_out.h"
#include "cluster/stripes.h"
#include "rpc/content.h"
#include "rpc/grant.h"

namespace pcache::client {
namespace {

constexpr size_t kLocalCopyThreads = 4;
constexpr size_t kStripesInFetch = 4;
constexpr int kRangesPerStat = 16'384;

// Asks about extents in the two places each may be: its own blob and, if it is clean, the base.
class ExtentSurvey {
 public:
  struct Found {
    uint64_t cached_bytes = 0;
    bool pinned = false;
    uint32_t used_at = 0;
  };

  void Add(const Extent& extent, const pb::Content& content) {
    AddRange(extent.blob, {extent.blob_offset, extent.length}, content);
    twofold_.push_back(!extent.dirty && !IsInBase(extent, content.base()));
    if (twofold_.back()) AddRange(BlobId::FromBytes(content.base().id()), extent.range(), content);
  }

  // One answer for each Add.
  Result<std::vector<Found>> Ask(rpc::Channel& worker) const {
    pb::StatBlobsReply reply;
    int asked = 0;
    for (const pb::StatBlobsRequest& request : requests_) {
      reply.MergeFrom(PCACHE_TRY(worker.Call(rpc::kStatBlobs, request)));
      asked += request.ranges_size();
    }
    if (reply.states_size() != asked) return Fail(Code::kInternal, "the worker skipped some blobs");
    std::vector<Found> answers;
    auto state = reply.states().begin();
    for (const bool twofold : twofold_) {
      Found& found = answers.emplace_back();
      for (int place = 0; place < (twofold ? 2 : 1); ++place, ++state) {
        found.cached_bytes = std::max(found.cached_bytes, state->cached_bytes());
        found.pinned |= state->pinned();
        found.used_at = std::max(found.used_at, state->used_at());
      }
    }
    return answers;
  }

 private:
  void AddRange(BlobId blob, ByteRange range, const pb::Content& content) {
    if (requests_.empty() || requests_.back().ranges_size() == kRangesPerStat)
      requests_.emplace_back();
    auto& added = *requests_.back().add_ranges();
    added.set_id(blob.bytes());
    added.set_grant(std::string(rpc::GrantIn(content, blob)));
    added.set_offset(range.offset);
    added.set_length(range.length);
  }

  std::vector<pb::StatBlobsRequest> requests_;
  std::vector<bool> twofold_;
};

Result<std::vector<ExtentSurvey::Found>> SurveyExtents(rpc::Channel& worker,
                                                       std::span<const pb::Content> files) {
  ExtentSurvey survey;
  for (const pb::Content& content : files) {
    for (const pb::Extent& extent : content.extents()) survey.Add(rpc::FromWire(extent), content);
  }
  return survey.Ask(worker);
}

}  // namespace

Result<std::vector<Residency>> MeasureResidency(rpc::Channel& worker,
                                                std::span<const Snapshot> files) {
  ExtentSurvey survey;
  for (const Snapshot& file : files) {
    const pb::Content& content = file->inode.content();
    for (const pb::Extent& extent : content.extents()) survey.Add(rpc::FromWire(extent), content);
  }
  const auto answers = PCACHE_TRY(survey.Ask(worker));
  auto found = answers.begin();
  std::vector<Residency> result;
  for (const Snapshot& file : files) {
    Residency& residency = result.emplace_back();
    for (const pb::Extent& extent : file->inode.content().extents()) {
      residency.data_bytes += extent.length();
      residency.dirty_bytes += extent.dirty() ? extent.length() : 0;
      residency.cached_bytes += found->cached_bytes;
      residency.used_at = std::max(residency.used_at, found->used_at);
      residency.pinned |= (found++)->pinned;
    }
  }
  return result;
}

Status WarmContent(rpc::Channel& worker, const pb::Content& content, ByteRange range,
                   uint32_t replicas) {
  range.length = std::min(range.length, content.size() - std::min(content.size(), range.offset));
  std::vector<Extent> extents = rpc::ExtentsOf(content).Slice(range);
  std::erase_if(extents, [](const Extent& extent) { return extent.dirty; });
  ExtentSurvey survey;
  for (const Extent& extent : extents) survey.Add(extent, content);
  const auto answers = PCACHE_TRY(survey.Ask(worker));

  pb::FetchBlobsRequest request;
  request.set_purpose(pb::FetchBlobsRequest::WARM);
  request.set_replicas(replicas);
  for (size_t i = 0; i < extents.size(); ++i) {
    // What the base has already is asked for too, so that it counts as wanted.
    if (IsInBase(extents[i], content.base()) || answers[i].cached_bytes < extents[i].length) {
      AddFetchRange(request, content.base(), extents[i].range());
    }
  }
  if (!request.ranges().empty()) PCACHE_TRY(worker.Call(rpc::kFetchBlobs, request));
  return {};
}

Result<uint64_t> EvictContent(rpc::Channel& worker, const pb::Content& content) {
  pb::BlobIds request;
  for (const BlobId blob : rpc::AllBlobs(content)) request.add_ids(blob.bytes());
  return PCACHE_TRY(worker.Call(rpc::kEvictBlobs, request)).evicted_bytes();
}

Status PinContent(rpc::Channel& worker, const pb::Inode& file, bool pinned, uint32_t replicas) {
  pb::PinBlobsRequest request;
  request.set_owner(file.ino());
  request.set_size(file.content().size());
  request.set_replicas(replicas);
  if (pinned) {
    for (const BlobId blob : rpc::AllBlobs(file.content())) request.add_ids(blob.bytes());
  }
  PCACHE_TRY(worker.Call(rpc::kPinBlobs, request));
  return {};
}

Status PinSet(rpc::Channel& worker, const std::string& name, std::span<const pb::Content> files) {
  pb::PinSetRequest request;
  request.set_name(name);
  for (const pb::Content& content : files) {
    for (const BlobId blob : rpc::AllBlobs(content)) {
      pb::Blob& added = *request.add_blobs();
      added.set_id(blob.bytes());
      added.set_grant(std::string(rpc::GrantIn(content, blob)));
    }
  }
  PCACHE_TRY(worker.Call(rpc::kPinSet, request));
  return {};
}

Result<std::vector<pb::FetchBlobsRequest::Range>> PlanLocalCopy(
    rpc::Channel& home, std::span<const pb::Content> files) {
  const auto answers = PCACHE_TRY(SurveyExtents(home, files));
  auto found = answers.begin();
  std::vector<pb::FetchBlobsRequest::Range> parts;
  for (const pb::Content& content : files) {
    for (const pb::Extent& wire : content.extents()) {
      const Extent extent = rpc::FromWire(wire);
      const bool here = (found++)->cached_bytes >= extent.length;
      // Even what is here is asked for if it can be, which makes a spare copy one that a pin holds.
      const pb::Blob source = extent.dirty ? WrittenBlobOf(extent, content) : content.base();
      if (source.size() == 0 && !here) {
        return Fail(Code::kWouldBlock, "a file that was not written in order is not yet persisted");
      }
      if (source.size() == 0) continue;
      for (const ByteRange range : cluster::CutAt(kStripeBytes, extent.range())) {
        pb::FetchBlobsRequest::Range& part = parts.emplace_back();
        *part.mutable_blob() = source;
        part.set_offset(range.offset);
        part.set_length(range.length);
      }
    }
  }
  return parts;
}

Status MakeLocalCopy(rpc::Channel& home, std::span<const pb::Content> files,
                     const std::function<void(uint64_t done_bytes)>& progress) {
  uint64_t total_bytes = 0;
  for (const pb::Content& file : files) total_bytes += file.size();
  const uint64_t capacity_bytes = PCACHE_TRY(home.Call(rpc::kWorkerStatus, {})).capacity_bytes();
  if (total_bytes > capacity_bytes) {
    return Fail(Code::kNoSpace, "it takes {} MiB, and this node's cache holds {} MiB",
                RoundUp(total_bytes, kMiB) / kMiB, capacity_bytes / kMiB);
  }
  auto parts = PCACHE_TRY(PlanLocalCopy(home, files));
  // In one order, every node would be asking the same few owners at any moment.
  std::ranges::shuffle(parts, std::mt19937_64(Random64()));
  std::atomic<uint64_t> done_bytes = 0;
  const auto fetch = [&](size_t number) -> Status {
    pb::FetchBlobsRequest request;
    request.set_purpose(pb::FetchBlobsRequest::WARM);
    uint64_t bytes = 0;
    const size_t first = number * kStripesInFetch;
    for (size_t i = first; i < std::min(first + kStripesInFetch, parts.size()); ++i) {
      *request.add_ranges() = parts[i];
      bytes += parts[i].length();
    }
    PCACHE_TRY(home.Call(rpc::kFetchBlobs, request));
    progress(done_bytes += bytes);
    return {};
  };
  PCACHE_TRY(
      cluster::FanOut("pcache-load", kLocalCopyThreads)
          .Run(RoundUp(parts.size(), kStripesInFetch) / kStripesInFetch, fetch, kLocalCopyThreads));
  if (PCACHE_TRY(HasLocalCopy(home, files))) return {};
  return Fail(Code::kNoSpace, "it did not stay in this node's cache");
}

Result<bool> HasLocalCopy(rpc::Channel& home, std::span<const pb::Content> files) {
  const auto answers = PCACHE_TRY(SurveyExtents(home, files));
  auto found = answers.begin();
  for (const pb::Content& content : files) {
    for (const pb::Extent& extent : content.extents()) {
      if ((found++)->cached_bytes < extent.length()) return false;
    }
  }
  return true;
}

Result<Space> MeasureSpace(rpc::Channel& worker) {
  const pb::WorkerStatus status = PCACHE_TRY(worker.Call(rpc::kWorkerStatus, {}));
  const uint64_t taken =
      std::min(status.capacity_bytes(), status.dirty_bytes() + status.pinned_bytes());
  return Space{status.capacity_bytes(), status.capacity_bytes() - taken};
}

}  // namespace pcache::client
