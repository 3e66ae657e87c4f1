#include "client/compaction.h"

#include <algorithm>

namespace pcache::client {
namespace {

constexpr size_t kExtentsPerGroup = 16;
// Joining extents fills the holes between them with real zeros.
constexpr uint64_t kMaxFilledBytes = 4 * kMiB;

}  // namespace

std::vector<ByteRange> PlanCompaction(const ExtentMap& extents) {
  const std::vector<Extent> all = extents.All();
  std::vector<ByteRange> groups;
  for (size_t first = 0; first + kExtentsPerGroup <= all.size(); first += kExtentsPerGroup) {
    const auto group = std::span(all).subspan(first, kExtentsPerGroup);
    const ByteRange span{group.front().offset, group.back().end() - group.front().offset};
    uint64_t holes = span.length;
    for (const Extent& extent : group) holes -= extent.length;
    if (holes <= kMaxFilledBytes) groups.push_back(span);
  }
  std::ranges::sort(groups, {}, &ByteRange::length);
  groups.resize(std::min(groups.size(), all.size() / kExtentsPerGroup / 4));
  std::ranges::sort(groups, {}, &ByteRange::offset);
  return groups;
}

}  // namespace pcache::client
