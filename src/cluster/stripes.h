#pragma once

#include <algorithm>
#include <vector>

#include "base/written_blob.h"
#include "cluster/map.h"

// Where to look for a stripe, given that nothing records where it is.
namespace pcache::cluster {

// The most workers that share the demand for one stripe.
inline constexpr uint32_t kMaxSpread = 64;

// The part of `range` that lies in its first stripe.
constexpr ByteRange FirstStripeOf(ByteRange range) {
  return {range.offset, std::min(range.length, kStripeBytes - (range.offset % kStripeBytes))};
}

// `range`, cut at each multiple of `unit`.
[[nodiscard]] std::vector<ByteRange> CutAt(uint64_t unit, ByteRange range);

// How many serving workers rank before `worker`: 0 for the owner, and kMaxSpread at most or if it
// is not serving.
[[nodiscard]] uint32_t PlaceOf(const Map& map, WorkerId worker, BlobId blob, uint32_t stripe);

// The workers that are up and were probably given the stripe when it was written, the head first.
[[nodiscard]] std::vector<WorkerId> WrittenTo(const Map& map, BlobId blob, uint32_t stripe);

// Those, then the workers that are up and own it or lately did: the best few, draining or not.
[[nodiscard]] std::vector<WorkerId> LikelyHolders(const Map& map, BlobId blob, uint32_t stripe);

}  // namespace pcache::cluster
