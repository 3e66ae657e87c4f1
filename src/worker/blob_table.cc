#include "worker/blob_table.h"

#include <bit>
#include <utility>

#include "base/hash.h"
#include "base/written_blob.h"
#include "worker/plain.h"

namespace pcache::worker {
namespace {

// Neighbouring pieces share a bucket, so that all of a blob's are found by looking in a few.
constexpr uint64_t kPiecesPerBucket = 128;

BlobId BucketKeyOf(BlobId id) { return {id.high, RoundDown(id.low, kPiecesPerBucket)}; }

}  // namespace

uint64_t HashOf(BlobId id, uint64_t salt) { return Hash64(BytesOf(id), salt); }

uint64_t Chunk::PresentBytes(BlockMask among) const {
  const BlockMask blocks = present & among;
  if (blocks == 0) return 0;
  const uint64_t end = offset() + (std::bit_width(blocks) * kBlockBytes);
  return (std::popcount(blocks) * kBlockBytes) - (end - std::min(end, blob->length));
}

bool Chunk::pinned() const { return blob->pinned && !spare(); }

bool Chunk::held() const { return blob->dirty || blob->file->loans > 0 || pinned(); }

Chunk* Blob::FindChunk(uint32_t index) {
  Chunk* chunk = ChunkFrom(index);
  return chunk != nullptr && chunk->index == index ? chunk : nullptr;
}

Chunk* Blob::ChunkFrom(uint32_t index) {
  if (index == 0 && first_chunk.blob != nullptr) return &first_chunk;
  if (!later_chunks) return nullptr;
  const auto found = later_chunks->lower_bound(index);
  return found != later_chunks->end() ? &found->second : nullptr;
}

uint32_t& BlobTable::BucketOf(BlobId id) {
  return buckets_[HashOf(BucketKeyOf(id)) & (buckets_.size() - 1)];
}

Blob* BlobTable::Find(BlobId id) {
  for (uint32_t slot = BucketOf(id); slot != kEnd; slot = slots_[slot].next_in_bucket) {
    if (slots_[slot].id == id) return &slots_[slot];
  }
  return nullptr;
}

Blob& BlobTable::Insert(BlobId id) {
  if (size_++ >= buckets_.size()) Grow();
  uint32_t slot = first_vacant_;
  if (slot == kEnd) {
    slot = static_cast<uint32_t>(slots_.size());
    slots_.emplace_back();
  } else {
    first_vacant_ = slots_[slot].next_in_bucket;
  }
  Blob& blob = slots_[slot];
  blob.id = id;
  blob.next_in_bucket = std::exchange(BucketOf(id), slot);
  return blob;
}

void BlobTable::Erase(Blob& blob) {
  uint32_t* link = &BucketOf(blob.id);
  while (&slots_[*link] != &blob) link = &slots_[*link].next_in_bucket;
  const uint32_t slot = std::exchange(*link, blob.next_in_bucket);
  blob = Blob();
  blob.next_in_bucket = std::exchange(first_vacant_, slot);
  --size_;
}

std::vector<BlobId> BlobTable::PiecesOf(BlobId whole) {
  std::vector<BlobId> pieces;
  for (uint64_t first = 0; MayBeWritten(whole) && first <= kPieceMask; first += kPiecesPerBucket) {
    const BlobId key{whole.high, whole.low | first};
    for (uint32_t slot = BucketOf(key); slot != kEnd; slot = slots_[slot].next_in_bucket) {
      const BlobId id = slots_[slot].id;
      if (BucketKeyOf(id) == key && id != whole) pieces.push_back(id);
    }
  }
  return pieces;
}

void BlobTable::Grow() {
  buckets_.assign(buckets_.size() * 2, kEnd);
  uint32_t slot = 0;
  for (Blob& blob : slots_) {
    if (blob.id) blob.next_in_bucket = std::exchange(BucketOf(blob.id), slot);
    ++slot;
  }
}

}  // namespace pcache::worker
