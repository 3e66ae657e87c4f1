#include "cluster/stripes.h"

#include <algorithm>

namespace pcache::cluster {
namespace {

// The owner, and whoever was that before one or two workers were added.
constexpr size_t kRecentOwners = 3;

}  // namespace

std::vector<ByteRange> CutAt(uint64_t unit, ByteRange range) {
  std::vector<ByteRange> parts;
  for (uint64_t next = range.offset; next < range.end(); next = parts.back().end()) {
    parts.push_back({next, std::min(range.end() - next, unit - (next % unit))});
  }
  return parts;
}

uint32_t PlaceOf(const Map& map, WorkerId worker, BlobId blob, uint32_t stripe) {
  const std::vector<WorkerId> ranked = map.Rank(blob, stripe, kMaxSpread);
  const auto found = std::ranges::find(ranked, worker);
  return found != ranked.end() ? static_cast<uint32_t>(found - ranked.begin()) : kMaxSpread;
}

std::vector<WorkerId> WrittenTo(const Map& map, BlobId blob, uint32_t stripe) {
  if (!MayBeWritten(blob)) return {};
  std::vector<WorkerId> holders = map.HeadsOf(blob);
  const size_t others = std::max(map.CopiesOf(blob), 1U) - (holders.empty() ? 0 : 1);
  for (const WorkerId id : map.ChooseHolders(blob, stripe, holders, {}, others)) {
    holders.push_back(id);
  }
  std::erase_if(holders, [&](WorkerId id) { return !map.FindWorker(id)->up(); });
  return holders;
}

std::vector<WorkerId> LikelyHolders(const Map& map, BlobId blob, uint32_t stripe) {
  std::vector<placement::Candidate> alive;
  for (const pb::Worker& worker : map.message().workers()) {
    if (worker.up()) alive.push_back({.id = worker.id(), .weight = worker.capacity_bytes()});
  }
  std::vector<WorkerId> holders = WrittenTo(map, blob, stripe);
  for (const placement::Candidate& owner : placement::Rank(alive, blob, stripe, kRecentOwners)) {
    if (std::ranges::count(holders, owner.id) == 0) holders.push_back(owner.id);
  }
  return holders;
}

}  // namespace pcache::cluster
