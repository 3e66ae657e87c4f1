#pragma once

#include <cstdint>

#include "base/bytes.h"

// The sizes that the cache is built from. They are part of its format (docs/formats/cache.md).
namespace pcache::worker {

// Has one checksum, and is the least that is fetched.
inline constexpr uint64_t kBlockBytes = 64 * kKiB;
// A chunk has one index record, and is what eviction takes from a large blob.
inline constexpr uint32_t kChunkBlocks = 32;
inline constexpr uint64_t kChunkBytes = kChunkBlocks * kBlockBytes;
// A blob below this size is fetched whole and shares a segment file with others.
inline constexpr uint64_t kLargeBlobBytes = kMiB;
// What file systems allocate, and give back when a hole is punched.
inline constexpr uint64_t kPageBytes = 4 * kKiB;

// One bit for each block of a chunk.
using BlockMask = uint32_t;

constexpr uint32_t ChunkOf(uint64_t offset) { return static_cast<uint32_t>(offset / kChunkBytes); }
constexpr uint32_t BlockInChunk(uint64_t offset) {
  return static_cast<uint32_t>(offset % kChunkBytes / kBlockBytes);
}
constexpr uint32_t BlocksIn(uint64_t bytes) {
  return static_cast<uint32_t>(RoundUp(bytes, kBlockBytes) / kBlockBytes);
}
constexpr BlockMask MaskOf(uint32_t first, uint32_t count) {
  return static_cast<BlockMask>(((uint64_t{1} << count) - 1) << first);
}

// The blocks that `range` touches. It must be non-empty and lie within one chunk.
constexpr BlockMask MaskOf(ByteRange range) {
  const uint32_t first = BlockInChunk(range.offset);
  return MaskOf(first, BlockInChunk(range.end() - 1) - first + 1);
}

}  // namespace pcache::worker
