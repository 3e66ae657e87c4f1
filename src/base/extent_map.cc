#include "base/extent_map.h"

#include <algorithm>
#include <array>

#include "base/hash.h"

namespace pcache {
namespace {

bool Continues(const Extent& left, const Extent& right) {
  return left.end() == right.offset && left.InLineWith(right) && left.dirty == right.dirty;
}

}  // namespace

Extent Extent::Within(ByteRange window) const {
  const uint64_t first = std::max(offset, window.offset);
  return {first, std::min(end(), window.end()) - first, blob, blob_offset + (first - offset),
          dirty};
}

uint64_t Extent::Fingerprint() const {
  const auto edge = [this](uint64_t at) {
    const std::array words = {blob.high, blob.low, blob_offset - offset, at};
    return Hash64(AsText(std::as_bytes(std::span(words))));
  };
  return edge(end()) - edge(offset);
}

void ExtentMap::Overlay(Extent extent) {
  if (extent.length == 0) return;
  Erase(extent.range());
  bytes_ += extent.length;
  fingerprint_ += extent.Fingerprint();
  if (auto left = extents_.find(extent.offset);
      left != extents_.end() && Continues(left->second, extent)) {
    left->second.length += extent.length;
    extent = left->second;
    extents_.erase(left);
  }
  if (auto right = extents_.upper_bound(extent.end());
      right != extents_.end() && Continues(extent, right->second)) {
    extent.length += right->second.length;
    extents_.erase(right);
  }
  extents_.emplace(extent.end(), extent);
}

void ExtentMap::Erase(ByteRange range) {
  if (range.length == 0) return;
  auto next = extents_.upper_bound(range.offset);
  while (next != extents_.end() && next->second.offset < range.end()) {
    const Extent cut = next->second;
    next = extents_.erase(next);
    bytes_ -= cut.Within(range).length;
    fingerprint_ -= cut.Within(range).Fingerprint();
    if (cut.offset < range.offset) extents_.emplace(range.offset, cut.Within({0, range.offset}));
    if (cut.end() > range.end()) {
      extents_.emplace(cut.end(), cut.Within({range.end(), cut.end() - range.end()}));
    }
  }
}

std::vector<Extent> ExtentMap::Slice(ByteRange window) const {
  std::vector<Extent> parts;
  if (window.length == 0) return parts;
  for (auto next = extents_.upper_bound(window.offset);
       next != extents_.end() && next->second.offset < window.end(); ++next) {
    parts.push_back(next->second.Within(window));
  }
  return parts;
}

}  // namespace pcache
