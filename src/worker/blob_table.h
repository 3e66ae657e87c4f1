#pragma once

#include <ctime>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "base/ids.h"
#include "worker/data_file.h"
#include "worker/eviction.h"
#include "worker/layout.h"

namespace pcache::worker {

struct Blob;

// Up to kChunkBlocks blocks of a blob. It exists while any of them is present.
struct Chunk : Eviction::Item {
  uint8_t opens_seen = 0;  // Blob::opens when it was last read.
  Blob* blob = nullptr;
  uint32_t index = 0;
  BlockMask present = 0;
  BlockMask unread = 0;  // Fetched for a reader who has yet to come.
  uint32_t first_crc = 0;
  std::unique_ptr<uint32_t[]> later_crcs;  // Most small blobs need none.

  [[nodiscard]] uint32_t crc(uint32_t block) const {
    return block == 0 ? first_crc : later_crcs[block - 1];
  }
  [[nodiscard]] uint64_t offset() const { return index * kChunkBytes; }
  [[nodiscard]] uint64_t PresentBytes(BlockMask among = ~BlockMask{0}) const;
  // A pin is for the worker's own share of a blob, or every node that read it would fill up.
  [[nodiscard]] bool pinned() const;
  [[nodiscard]] bool held() const;
};

// What one volume has of a blob. There can be millions, so every byte here counts.
struct Blob {
  BlobId id;
  uint64_t length = 0;  // Of this copy, which decides how long its last block is.
  DataFile* file = nullptr;
  uint32_t base = 0;  // Its offset in a segment.
  uint32_t next_in_bucket = 0;
  uint8_t opens = 0;  // Wraps.

  bool dirty : 1 = false;
  bool damaged : 1 = false;   // Dirty, and some of it is lost.
  bool verified : 1 = false;  // All of it was written or checked since boot.
  bool unsynced : 1 = false;  // A power failure could take some of it.
  bool suspect : 1 = false;   // It was unsynced when the power did fail.
  // It has been lent. A mapping can outlive both its loan and this process, so the file is only
  // ever removed whole.
  bool exposed : 1 = false;
  bool pinned : 1 = false;
  bool awaits_checkpoint : 1 = false;
  uint32_t used_at = 0;  // Seconds since 1970. It is not journalled.

  Chunk first_chunk;
  std::unique_ptr<std::map<uint32_t, Chunk>> later_chunks;

  void NoteUse() { used_at = static_cast<uint32_t>(std::time(nullptr)); }
  [[nodiscard]] bool in_segment() const { return file->name.segment; }
  [[nodiscard]] uint64_t present_bytes() const {
    return in_segment() ? first_chunk.PresentBytes() : file->bytes;
  }

  [[nodiscard]] Chunk* FindChunk(uint32_t index);
  // The first chunk at or after `index`.
  [[nodiscard]] Chunk* ChunkFrom(uint32_t index);

  // `visit` may remove the chunk it is given.
  template <typename Visit>
  void ForEachChunk(Visit visit) {
    for (Chunk* chunk = ChunkFrom(0); chunk != nullptr;) {
      const uint32_t index = chunk->index;
      visit(*chunk);
      chunk = ChunkFrom(index + 1);
    }
  }
};

// Blobs by id, without an allocation each. A blob keeps its address and its slot until it is
// erased, so the table can be walked a slice at a time while it changes. Not thread-safe.
class BlobTable {
 public:
  [[nodiscard]] Blob* Find(BlobId id);
  // `id` must be new.
  Blob& Insert(BlobId id);
  void Erase(Blob& blob);
  // The pieces of a written blob (base/written_blob.h) that are here.
  [[nodiscard]] std::vector<BlobId> PiecesOf(BlobId whole);

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] size_t slots() const { return slots_.size(); }
  // Null for a vacant slot.
  [[nodiscard]] Blob* At(size_t slot) { return slots_[slot].id ? &slots_[slot] : nullptr; }

 private:
  static constexpr uint32_t kEnd = UINT32_MAX;

  [[nodiscard]] uint32_t& BucketOf(BlobId id);
  void Grow();

  std::deque<Blob> slots_;
  std::vector<uint32_t> buckets_ = std::vector<uint32_t>(64, kEnd);
  uint32_t first_vacant_ = kEnd;
  size_t size_ = 0;
};

// Mixes an id and a number into 64 well-spread bits.
[[nodiscard]] uint64_t HashOf(BlobId id, uint64_t salt = 0);

}  // namespace pcache::worker
