#include "worker/catalog.h"

#include <algorithm>

namespace pcache::worker {
namespace {

constexpr uint64_t kMaxSegmentBytes = 64 * kMiB;
// What malloc and a standard container add to each element.
constexpr uint64_t kNodeOverhead = 48;
// With its bucket, and its share of a segment's dead runs.
constexpr uint64_t kBlobIndexBytes = sizeof(Blob) + 16;

uint32_t CrcSlotsOf(const Blob& blob) {
  return (blob.in_segment() ? BlocksIn(kLargeBlobBytes) : kChunkBlocks) - 1;
}

}  // namespace

uint64_t Catalog::IndexBytes() const {
  return (table_.size() * kBlobIndexBytes) + (later_chunks_ * (sizeof(Chunk) + kNodeOverhead)) +
         (crc_slots_ * sizeof(uint32_t)) +
         (files_.size() * (sizeof(DataFile) + (3 * kNodeOverhead))) +
         (dirty_.size() * (sizeof(BlobId) + sizeof(DirtyState) + kNodeOverhead));
}

void Catalog::Activate(uint64_t capacity, uint64_t memory_bytes) {
  const uint64_t history_bytes = memory_bytes / 8;
  max_index_bytes_ = memory_bytes - history_bytes;
  segment_bytes_ = std::clamp(capacity / 16, kLargeBlobBytes, kMaxSegmentBytes);
  eviction_.Configure(capacity, max_index_bytes_ / kBlobIndexBytes * 15 / 16, history_bytes);
  for (size_t slot = 0; slot < table_.slots(); ++slot) {
    Blob* blob = table_.At(slot);
    if (blob == nullptr) continue;
    blob->ForEachChunk([&](Chunk& chunk) { eviction_.Resize(chunk, chunk.PresentBytes()); });
    UpdateHold(*blob);
  }
}

DataFilePtr Catalog::AddFile(DataFile::Name name) {
  next_file_number_ = std::max(next_file_number_, name.number + 1);
  DataFilePtr& file = files_[name.number];
  if (!file) file = std::make_shared<DataFile>(name);
  return file;
}

DataFilePtr Catalog::NewOwnFile() { return AddFile({.number = next_file_number_}); }

void Catalog::SetFileBytes(DataFile& file, uint64_t bytes) {
  data_bytes_ += RoundUp(bytes, kPageBytes) - RoundUp(file.bytes, kPageBytes);
  file.bytes = bytes;
}

void Catalog::Discard(Garbage garbage) {
  garbage_bytes_ += garbage.bytes;
  garbage_.push_back(std::move(garbage));
}

void Catalog::Abandon(DataFile& file) {
  file.abandoned = true;
  if (file.loans > 0) return;
  Discard({.file = file.shared_from_this(), .bytes = RoundUp(file.bytes, kPageBytes)});
  SetFileBytes(file, 0);
  files_.erase(file.name.number);
}

Catalog::Place Catalog::AllocateSmall(Stream stream, uint64_t length) {
  DataFilePtr& segment = open_segments_[static_cast<size_t>(stream)];
  if (!segment || segment->abandoned || segment->sync_failed ||
      segment->space.end() >= segment_bytes_) {
    segment = AddFile({.number = next_file_number_, .segment = true});
  }
  SetFileBytes(*segment, segment->bytes + length);
  return {segment, segment->space.Allocate(length)};
}

bool Catalog::ExtendSmall(const Blob& blob, uint64_t length) {
  DataFile& segment = *blob.file;
  if (blob.base + blob.length != segment.space.end()) return false;
  SetFileBytes(segment, segment.bytes + length);
  segment.space.Allocate(length);
  return true;
}

void Catalog::Free(DataFile& file, ByteRange range) {
  if (file.abandoned) return;
  const SegmentSpace::Freed freed =
      file.name.segment ? file.space.Free(range) : SegmentSpace::Freed();
  if (file.space.empty()) {
    Abandon(file);
  } else if (freed.bytes > 0) {
    SetFileBytes(file, file.bytes - freed.bytes);
    Discard({.kind = Garbage::Kind::kSegmentHole,
             .file = file.shared_from_this(),
             .bytes = freed.bytes,
             .range = freed.hole});
  }
}

Blob& Catalog::Create(BlobId id, const Place& place, uint64_t length, bool pinned) {
  Blob& blob = table_.Insert(id);
  blob.file = place.file.get();
  blob.base = place.base;
  blob.length = length;
  blob.pinned = pinned;
  blob.verified = true;
  blob.NoteUse();
  return blob;
}

Blob& Catalog::CreateDirty(BlobId id, const Place& place, LeaseId lease, bool pinned) {
  Blob& blob = Create(id, place, 0, pinned);
  blob.dirty = true;
  dirty_[id].lease = lease;
  return blob;
}

Chunk& Catalog::EnsureChunk(Blob& blob, uint32_t index) {
  if (Chunk* chunk = blob.FindChunk(index)) return *chunk;
  if (index > 0) {
    if (!blob.later_chunks) blob.later_chunks = std::make_unique<std::map<uint32_t, Chunk>>();
    ++later_chunks_;
  }
  Chunk& chunk = index == 0 ? blob.first_chunk : (*blob.later_chunks)[index];
  eviction_.Add(chunk, HashOf(blob.id, index));
  chunk.blob = &blob;
  chunk.index = index;
  chunk.opens_seen = blob.opens;
  return chunk;
}

void Catalog::SetCrc(Chunk& chunk, uint32_t block, uint32_t crc) {
  if (block == 0) {
    chunk.first_crc = crc;
    return;
  }
  if (!chunk.later_crcs) {
    chunk.later_crcs = std::make_unique<uint32_t[]>(CrcSlotsOf(*chunk.blob));
    crc_slots_ += CrcSlotsOf(*chunk.blob);
  }
  chunk.later_crcs[block - 1] = crc;
}

void Catalog::Update(Chunk& chunk, BlockMask present, uint64_t blob_length) {
  Blob& blob = *chunk.blob;
  const uint64_t before = chunk.PresentBytes();
  chunk.present = present;
  chunk.unread &= present;
  blob.length = blob_length;
  const uint64_t after = chunk.PresentBytes();
  if (!blob.in_segment()) SetFileBytes(*blob.file, blob.file->bytes + after - before);
  if (blob.dirty) dirty_bytes_ += after - before;
  if (chunk.pinned()) pinned_bytes_ += after - before;
  if (chunk.queue() != Eviction::Queue::kNone) eviction_.Resize(chunk, after);
}

void Catalog::RemoveChunk(Chunk& chunk) {
  Blob& blob = *chunk.blob;
  Update(chunk, 0, blob.length);
  eviction_.Remove(chunk);
  if (chunk.later_crcs) crc_slots_ -= CrcSlotsOf(blob);
  if (const uint32_t index = chunk.index; index == 0) {
    chunk = Chunk();
  } else {
    blob.later_chunks->erase(index);
    --later_chunks_;
  }
}

void Catalog::AddBlocks(Blob& blob, uint64_t offset, std::span<const uint32_t> crcs,
                        Arrival arrival, Tenure tenure) {
  Chunk& chunk = EnsureChunk(blob, ChunkOf(offset));
  if (!blob.exposed && (chunk.present == 0 || tenure == Tenure::kOwn)) SetTenure(chunk, tenure);
  const uint32_t first = BlockInChunk(offset);
  for (uint32_t i = 0; i < crcs.size(); ++i) SetCrc(chunk, first + i, crcs[i]);
  const BlockMask added = MaskOf(first, static_cast<uint32_t>(crcs.size()));
  chunk.unread |= added & ~chunk.present;
  Update(chunk, chunk.present | added, blob.length);
  if (chunk.held()) {
    eviction_.Hold(chunk);
  } else {
    eviction_.Place(chunk, arrival);
  }
  MarkUnsynced(blob);
  Write(Target::kJournal, blob, &chunk);
}

void Catalog::Extend(Blob& blob, uint64_t length, std::span<const uint32_t> crcs) {
  uint64_t offset = RoundDown(blob.length, kBlockBytes);
  while (!crcs.empty()) {
    Chunk& chunk = EnsureChunk(blob, ChunkOf(offset));
    const uint32_t first = BlockInChunk(offset);
    const auto count = static_cast<uint32_t>(std::min<size_t>(crcs.size(), kChunkBlocks - first));
    for (uint32_t i = 0; i < count; ++i) SetCrc(chunk, first + i, crcs[i]);
    offset += count * kBlockBytes;
    Update(chunk, MaskOf(0, first + count), std::min(offset, length));
    crcs = crcs.subspan(count);
  }
}

void Catalog::Shorten(Blob& blob, Prefix kept) {
  while (Chunk* chunk = blob.ChunkFrom(ChunkOf(RoundUp(kept.length, kChunkBytes)))) {
    RemoveChunk(*chunk);
  }
  if (kept.length > 0) {
    Chunk& last = EnsureChunk(blob, ChunkOf(kept.length - 1));
    const uint32_t block = BlockInChunk(kept.length - 1);
    SetCrc(last, block, kept.tail_crc);
    Update(last, MaskOf(0, block + 1), kept.length);
  }
  blob.length = kept.length;
  DirtyState& state = dirty_.at(blob.id);
  state.recorded = std::min(state.recorded, kept.length);
  state.durable = kept;
}

Prefix Catalog::WholeOf(Blob& blob) {
  if (blob.length == 0) return {};
  const uint64_t last = blob.length - 1;
  return {blob.length, blob.FindChunk(ChunkOf(last))->crc(BlockInChunk(last))};
}

void Catalog::MoveToOwnFile(Blob& blob, DataFile& file) {
  const uint64_t length = blob.length;
  std::vector<uint32_t> crcs(BlocksIn(length));
  for (uint32_t block = 0; block < crcs.size(); ++block) crcs[block] = blob.first_chunk.crc(block);
  RemoveChunk(blob.first_chunk);
  blob.file = &file;
  blob.base = 0;
  blob.length = 0;
  Extend(blob, length, crcs);
  dirty_.at(blob.id).recorded = 0;
  Record(blob);
}

void Catalog::MakeClean(Blob& blob) {
  if (blob.damaged || blob.length == 0) {
    Drop(blob);
    return;
  }
  if (dirty_.at(blob.id).recorded < blob.length) Record(blob);
  dirty_bytes_ -= blob.present_bytes();
  dirty_.erase(blob.id);
  blob.dirty = false;
  Record(blob);
  UpdateHold(blob, Arrival::kWritten);
}

void Catalog::MakeDirty(Blob& blob, LeaseId lease) {
  blob.dirty = true;
  dirty_[blob.id] = {.lease = lease, .durable = blob.unsynced ? Prefix() : WholeOf(blob)};
  dirty_bytes_ += blob.present_bytes();
  Record(blob);
  UpdateHold(blob);
}

void Catalog::SetPinned(Blob& blob, bool pinned) {
  if (blob.pinned == pinned) return;
  blob.pinned = pinned;
  blob.ForEachChunk([&](const Chunk& chunk) {
    if (!chunk.spare()) pinned_bytes_ += pinned ? chunk.PresentBytes() : -chunk.PresentBytes();
  });
  UpdateHold(blob);
}

void Catalog::SetTenure(Chunk& chunk, Tenure tenure) {
  if (chunk.pinned()) pinned_bytes_ -= chunk.PresentBytes();
  eviction_.SetTenure(chunk, tenure);
  if (chunk.pinned()) pinned_bytes_ += chunk.PresentBytes();
}

void Catalog::SetTenure(Blob& blob, ByteRange range, Tenure tenure) {
  const bool spare = tenure == Tenure::kSpare;
  if (blob.exposed) {
    if (spare || !blob.first_chunk.spare()) return;
    range = {0, blob.length};
  }
  for (Chunk* chunk = blob.ChunkFrom(ChunkOf(range.offset));
       chunk != nullptr && chunk->offset() < range.end();
       chunk = blob.ChunkFrom(chunk->index + 1)) {
    if (chunk->spare() == spare) continue;
    SetTenure(*chunk, tenure);
    UpdateHold(*chunk, Arrival::kReturned);
    Write(Target::kJournal, blob, chunk);
  }
}

void Catalog::Expose(Blob& blob) {
  if (blob.exposed) return;
  bool owns_some = false;
  blob.ForEachChunk([&](const Chunk& chunk) { owns_some |= !chunk.spare(); });
  if (owns_some) SetTenure(blob, {0, blob.length}, Tenure::kOwn);
  blob.exposed = true;
  Record(blob);
}

void Catalog::UpdateHold(Chunk& chunk, Arrival arrival) {
  if (chunk.held()) {
    eviction_.Hold(chunk);
  } else if (chunk.queue() == Eviction::Queue::kHeld) {
    eviction_.Place(chunk, arrival);
  }
}

void Catalog::UpdateHold(Blob& blob, Arrival arrival) {
  blob.ForEachChunk([&](Chunk& chunk) { UpdateHold(chunk, arrival); });
}

void Catalog::EndLoan(DataFile& file, BlobId id) {
  if (--file.loans > 0) return;
  if (file.abandoned) {
    Abandon(file);
  } else {
    UpdateHold(*Find(id));
  }
}

void Catalog::Forget(Blob& blob) {
  const uint64_t file_bytes = blob.file->bytes;
  blob.ForEachChunk([&](Chunk& chunk) { RemoveChunk(chunk); });
  SetFileBytes(*blob.file, file_bytes);
  if (blob.dirty) dirty_.erase(blob.id);
  table_.Erase(blob);
}

void Catalog::Drop(Blob& blob) {
  DataFile& file = *blob.file;
  const ByteRange range{blob.base, blob.length};
  WriteDrop(blob.id);
  Forget(blob);
  Free(file, range);
}

void Catalog::DropBlocks(Chunk& chunk, BlockMask blocks) {
  Blob& blob = *chunk.blob;
  const uint64_t bytes = chunk.PresentBytes(blocks);
  if (blob.in_segment() || blob.exposed ||
      (bytes == blob.present_bytes() && blob.file->writers == 0)) {
    Drop(blob);
    return;
  }
  Discard({.kind = Garbage::Kind::kChunk,
           .file = blob.file->shared_from_this(),
           .bytes = bytes,
           .range = {chunk.offset(), kChunkBytes},
           .blob = blob.id});
  Update(chunk, chunk.present & ~blocks, blob.length);
  MarkUnsynced(blob);
  Write(Target::kJournal, blob, &chunk);
  if (chunk.present == 0) RemoveChunk(chunk);
}

bool Catalog::EvictOne() {
  auto* victim = static_cast<Chunk*>(eviction_.Victim());
  if (victim == nullptr) return false;
  Blob& blob = *victim->blob;
  const auto evict = [&](Chunk& chunk) {
    evicted_bytes_ += chunk.PresentBytes();
    eviction_.Evict(chunk, HashOf(blob.id, chunk.index));
  };
  if (blob.exposed) {
    blob.ForEachChunk(evict);
  } else {
    evict(*victim);
  }
  DropBlocks(*victim, victim->present);
  return true;
}

void Catalog::MarkUnsynced(Blob& blob) {
  blob.unsynced = true;
  if (blob.awaits_checkpoint) return;
  blob.awaits_checkpoint = true;
  unsynced_.push_back(blob.id);
}

}  // namespace pcache::worker
