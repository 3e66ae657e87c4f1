#pragma once

#include <array>
#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "worker/blob_table.h"
#include "worker/eviction.h"
#include "worker/journal.h"

namespace pcache::worker {

// The first bytes of a growing blob, with the checksum that their last block had at the time.
struct Prefix {
  uint64_t length = 0;
  uint32_t tail_crc = 0;
};

struct DirtyState {
  LeaseId lease = 0;      // 0 once sealed.
  uint64_t recorded = 0;  // The journal knows of this many bytes.
  Prefix durable;         // What a power failure cannot take, whatever it does to later appends.
};

// Disk space that the catalog has let go of, for someone to give back without holding its lock.
struct Garbage {
  enum class Kind : uint8_t { kFile, kSegmentHole, kChunk };

  Kind kind = Kind::kFile;
  DataFilePtr file;
  uint64_t bytes = 0;
  ByteRange range;  // Of a hole or a chunk.
  BlobId blob;      // Of a chunk, which may have come back by then.
};

// Everything that a volume knows about its blobs, and the sums over them. It does no I/O: changes
// go to the journal's buffer, and freed space to a list of garbage. Not thread-safe.
class Catalog {
 public:
  // Written and fetched blobs fill separate segments, so that a writer's sync carries no one else.
  enum class Stream : uint8_t { kFetched, kWritten };
  struct Place {
    DataFilePtr file;
    uint32_t base = 0;
  };

  explicit Catalog(Journal& journal) : journal_(journal) {}

  // Recovery: Replay each record, call FinishReplay, and Activate once the capacity is known.
  void Replay(std::string_view bytes);
  void FinishReplay(std::span<const DataFile::Name> files_on_disk);
  void Activate(uint64_t capacity, uint64_t memory_bytes);

  [[nodiscard]] Blob* Find(BlobId id) { return table_.Find(id); }
  [[nodiscard]] DataFilePtr NewOwnFile();
  [[nodiscard]] Place AllocateSmall(Stream stream, uint64_t length);
  // Takes the space right after a small blob, if nobody else has.
  [[nodiscard]] bool ExtendSmall(const Blob& blob, uint64_t length);
  // Gives back an allocation, or an own file, that no blob uses.
  void Free(DataFile& file, ByteRange range);

  // The blob starts with no blocks.
  Blob& Create(BlobId id, const Place& place, uint64_t length, bool pinned);
  Blob& CreateDirty(BlobId id, const Place& place, LeaseId lease, bool pinned);
  // Adds blocks of one chunk to a clean blob, from the one at `offset`.
  void AddBlocks(Blob& blob, uint64_t offset, std::span<const uint32_t> crcs, Arrival arrival,
                 Tenure tenure);
  // Grows a dirty blob. `crcs` start with the block that holds its old end.
  void Extend(Blob& blob, uint64_t length, std::span<const uint32_t> crcs);
  // Cuts a dirty blob back.
  void Shorten(Blob& blob, Prefix kept);
  // Points a small dirty blob at a copy of it. The caller frees the old place.
  void MoveToOwnFile(Blob& blob, DataFile& file);
  void MakeClean(Blob& blob);
  // For a clean blob that has all its blocks.
  void MakeDirty(Blob& blob, LeaseId lease);
  void SetPinned(Blob& blob, bool pinned);
  // For the chunks in `range`. A file that has been lent goes whole, so it has one tenure.
  void SetTenure(Blob& blob, ByteRange range, Tenure tenure);
  // Notes that it is being lent.
  void Expose(Blob& blob);
  // Call after changing the loans of its file.
  void UpdateHold(Blob& blob, Arrival arrival = Arrival::kReturned);
  void EndLoan(DataFile& file, BlobId id);

  // These may destroy the blob.
  void Drop(Blob& blob);
  void DropBlocks(Chunk& chunk, BlockMask blocks);
  // Returns false if nothing can go.
  [[nodiscard]] bool EvictOne();

  // Journals the blob's flags and, if it is dirty, what has been appended since last time.
  void Record(Blob& blob);
  // Passes a slice of the state to the journal's rewrite. Returns whether there is more.
  [[nodiscard]] bool Snapshot(size_t& cursor);
  // Lists the blob for the next checkpoint.
  void MarkUnsynced(Blob& blob);
  [[nodiscard]] std::vector<BlobId> TakeUnsynced() { return std::exchange(unsynced_, {}); }
  [[nodiscard]] size_t unsynced_count() const { return unsynced_.size(); }
  [[nodiscard]] std::vector<Garbage> TakeGarbage() { return std::exchange(garbage_, {}); }
  void GarbageCollected(uint64_t bytes) { garbage_bytes_ -= bytes; }

  [[nodiscard]] BlobTable& table() { return table_; }
  [[nodiscard]] Eviction& eviction() { return eviction_; }
  [[nodiscard]] std::map<BlobId, DirtyState>& dirty() { return dirty_; }
  [[nodiscard]] const std::unordered_map<uint64_t, DataFilePtr>& files() const { return files_; }
  [[nodiscard]] static Prefix WholeOf(Blob& blob);

  [[nodiscard]] uint64_t data_bytes() const { return data_bytes_; }
  [[nodiscard]] uint64_t garbage_bytes() const { return garbage_bytes_; }
  [[nodiscard]] bool has_garbage() const { return !garbage_.empty(); }
  [[nodiscard]] uint64_t dirty_bytes() const { return dirty_bytes_; }
  [[nodiscard]] uint64_t pinned_bytes() const { return pinned_bytes_; }
  [[nodiscard]] uint64_t evicted_bytes() const { return evicted_bytes_; }
  [[nodiscard]] bool index_full() const { return IndexBytes() >= max_index_bytes_; }
  // At least the size of a freshly rewritten journal.
  [[nodiscard]] uint64_t SnapshotBytes() const;

 private:
  enum class Target : uint8_t { kJournal, kRewrite };

  [[nodiscard]] uint64_t IndexBytes() const;
  [[nodiscard]] DataFilePtr AddFile(DataFile::Name name);
  void SetFileBytes(DataFile& file, uint64_t bytes);
  void Abandon(DataFile& file);
  void Discard(Garbage garbage);

  Chunk& EnsureChunk(Blob& blob, uint32_t index);
  void SetCrc(Chunk& chunk, uint32_t block, uint32_t crc);
  // Sets which blocks are present, and the blob's length, keeping every sum right.
  void Update(Chunk& chunk, BlockMask present, uint64_t blob_length);
  void SetTenure(Chunk& chunk, Tenure tenure);
  void UpdateHold(Chunk& chunk, Arrival arrival);
  void RemoveChunk(Chunk& chunk);
  // Removes the blob from memory, leaving its space and the journal to the caller.
  void Forget(Blob& blob);

  void Write(Target target, const Blob& blob, const Chunk* chunk);
  void WriteDrop(BlobId id);
  void RebuildSegments();

  Journal& journal_;
  BlobTable table_;
  Eviction eviction_;
  std::map<BlobId, DirtyState> dirty_;
  std::unordered_map<uint64_t, DataFilePtr> files_;
  std::array<DataFilePtr, 2> open_segments_;  // By Stream.
  std::vector<BlobId> unsynced_;
  std::vector<Garbage> garbage_;
  std::string record_;  // Scratch.

  uint64_t next_file_number_ = 1;
  uint64_t segment_bytes_ = 0;
  uint64_t max_index_bytes_ = UINT64_MAX;
  uint64_t later_chunks_ = 0;
  uint64_t crc_slots_ = 0;
  uint64_t data_bytes_ = 0;
  uint64_t garbage_bytes_ = 0;
  uint64_t dirty_bytes_ = 0;
  uint64_t pinned_bytes_ = 0;
  uint64_t evicted_bytes_ = 0;
};

}  // namespace pcache::worker
