// The catalog's journal records: writing them, and rebuilding the catalog from them.

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "base/limits.h"
#include "base/log.h"
#include "worker/catalog.h"
#include "worker/plain.h"

namespace pcache::worker {
namespace {

enum class RecordKind : uint8_t { kBlob = 1, kDrop = 2 };

constexpr uint8_t kInSegmentFlag = 1 << 0;
constexpr uint8_t kDirtyFlag = 1 << 1;
constexpr uint8_t kDamagedFlag = 1 << 2;
constexpr uint8_t kVerifiedFlag = 1 << 3;
constexpr uint8_t kUnsyncedFlag = 1 << 4;
constexpr uint8_t kSuspectFlag = 1 << 5;
constexpr uint8_t kExposedFlag = 1 << 6;
constexpr uint8_t kSpareChunkFlag = 1 << 7;

constexpr uint32_t kNoChunk = UINT32_MAX;
constexpr size_t kSnapshotSliceRecords = 2048;

// A blob's state and one of its chunks. Then come, if it is dirty, the durable prefix, and last the
// checksum of each present block.
struct BlobRecord {
  RecordKind kind = RecordKind::kBlob;
  uint8_t flags = 0;
  uint16_t reserved = 0;
  uint32_t base = 0;
  BlobId id;
  uint64_t file = 0;
  uint64_t length = 0;  // Of a dirty blob: only up to the end of this chunk.
  uint32_t chunk = kNoChunk;
  BlockMask present = 0;

  [[nodiscard]] bool Has(uint8_t flag) const { return (flags & flag) != 0; }

  [[nodiscard]] bool Plausible() const {
    if (!id || length > (Has(kInSegmentFlag) ? kLargeBlobBytes : kMaxFileBytes)) return false;
    if (present == 0) return true;
    return (chunk * kChunkBytes) + ((std::bit_width(present) - 1) * kBlockBytes) < length;
  }
};

uint8_t FlagsOf(const Blob& blob) {
  const auto flag = [](bool set, uint8_t value) { return set ? value : 0; };
  return static_cast<uint8_t>(flag(blob.in_segment(), kInSegmentFlag) |
                              flag(blob.dirty, kDirtyFlag) | flag(blob.damaged, kDamagedFlag) |
                              flag(blob.verified, kVerifiedFlag) |
                              flag(blob.unsynced, kUnsyncedFlag) |
                              flag(blob.suspect, kSuspectFlag) | flag(blob.exposed, kExposedFlag));
}

void ApplyFlags(const BlobRecord& record, Blob& blob) {
  blob.damaged = record.Has(kDamagedFlag);
  blob.verified = record.Has(kVerifiedFlag);
  blob.unsynced = record.Has(kUnsyncedFlag);
  blob.suspect = record.Has(kSuspectFlag);
  blob.exposed = record.Has(kExposedFlag);
}

}  // namespace

uint64_t Catalog::SnapshotBytes() const {
  constexpr uint64_t kRecordBytes = Journal::kFrameBytes + sizeof(BlobRecord) + sizeof(Prefix);
  return ((table_.size() + later_chunks_) * kRecordBytes) + (crc_slots_ * sizeof(uint32_t));
}

void Catalog::Write(Target target, const Blob& blob, const Chunk* chunk) {
  BlobRecord record{.flags = FlagsOf(blob),
                    .base = blob.base,
                    .id = blob.id,
                    .file = blob.file->name.number,
                    .length = blob.length};
  if (chunk != nullptr) {
    record.chunk = chunk->index;
    record.present = chunk->present;
    if (chunk->spare()) record.flags |= kSpareChunkFlag;
    if (blob.dirty) record.length = std::min(blob.length, chunk->offset() + kChunkBytes);
  }
  record_.assign(BytesOf(record));
  if (blob.dirty) {
    const Prefix& durable = dirty_.at(blob.id).durable;
    record_.append(BytesOf(durable.length)).append(BytesOf(durable.tail_crc));
  }
  for (BlockMask left = record.present; chunk != nullptr && left != 0; left &= left - 1) {
    record_.append(BytesOf(chunk->crc(std::countr_zero(left))));
  }
  if (target == Target::kJournal) {
    journal_.Add(record_);
  } else {
    journal_.AddToRewrite(record_);
  }
}

void Catalog::WriteDrop(BlobId id) {
  journal_.Add(BytesOf(BlobRecord{.kind = RecordKind::kDrop, .id = id}));
}

void Catalog::Record(Blob& blob) {
  if (!blob.dirty || blob.length == 0) {
    Write(Target::kJournal, blob, nullptr);
    return;
  }
  const uint64_t from = std::exchange(dirty_.at(blob.id).recorded, blob.length);
  const uint32_t last = ChunkOf(blob.length - 1);
  for (uint32_t index = std::min(ChunkOf(from), last); index <= last; ++index) {
    Write(Target::kJournal, blob, blob.FindChunk(index));
  }
}

bool Catalog::Snapshot(size_t& cursor) {
  for (size_t records = 0; cursor < table_.slots() && records < kSnapshotSliceRecords; ++cursor) {
    Blob* blob = table_.At(cursor);
    if (blob == nullptr) continue;
    if (blob->length == 0) Write(Target::kRewrite, *blob, nullptr);
    blob->ForEachChunk([&](const Chunk& chunk) {
      Write(Target::kRewrite, *blob, &chunk);
      ++records;
    });
  }
  return cursor < table_.slots();
}

void Catalog::Replay(std::string_view bytes) {
  BlobRecord record;
  Prefix durable;
  if (!Take(bytes, record) || !record.Plausible()) return;
  const bool dirty = record.Has(kDirtyFlag);
  if (dirty && !(Take(bytes, durable.length) && Take(bytes, durable.tail_crc))) return;
  if (bytes.size() != std::popcount(record.present) * sizeof(uint32_t)) return;

  Blob* blob = Find(record.id);
  const bool same = blob != nullptr && blob->file->name.number == record.file &&
                    blob->base == record.base && (blob->dirty || !dirty);
  // A dirty blob has no gaps, so a record whose predecessor was lost is of no use.
  if (dirty && record.present != 0 && record.chunk * kChunkBytes > (same ? blob->length : 0)) {
    return;
  }
  if (blob != nullptr && !same) {
    Forget(*blob);
    blob = nullptr;
  }
  if (record.kind != RecordKind::kBlob) return;
  if (blob == nullptr) {
    const Place place{AddFile({record.file, record.Has(kInSegmentFlag)}), record.base};
    blob = dirty ? &CreateDirty(record.id, place, 0, false)
                 : &Create(record.id, place, record.length, false);
  }
  if (blob->dirty && !dirty) {
    if (blob->length != record.length) {  // Some of its appends were lost.
      Forget(*blob);
      return;
    }
    dirty_bytes_ -= blob->present_bytes();
    dirty_.erase(blob->id);
    blob->dirty = false;
  }
  ApplyFlags(record, *blob);
  if (record.chunk == kNoChunk) return;

  Chunk& chunk = EnsureChunk(*blob, record.chunk);
  SetTenure(chunk, record.Has(kSpareChunkFlag) ? Tenure::kSpare : Tenure::kOwn);
  uint32_t crc = 0;
  for (BlockMask left = record.present; Take(bytes, crc); left &= left - 1) {
    SetCrc(chunk, std::countr_zero(left), crc);
  }
  Update(chunk, record.present, std::max(blob->length, record.length));
  if (chunk.present == 0) RemoveChunk(chunk);
  if (dirty) {
    DirtyState& state = dirty_.at(blob->id);
    state.recorded = blob->length;
    if (durable.length <= blob->length) state.durable = durable;
  }
}

void Catalog::FinishReplay(std::span<const DataFile::Name> files_on_disk) {
  for (const DataFile::Name& name : files_on_disk) AddFile(name)->exists = true;
  std::unordered_set<const DataFile*> in_use;
  for (size_t slot = 0; slot < table_.slots(); ++slot) {
    Blob* blob = table_.At(slot);
    if (blob == nullptr) continue;
    const bool lost = !blob->file->exists || blob->present_bytes() == 0;
    if (lost && blob->dirty && (blob->damaged || dirty_.at(blob->id).durable.length > 0)) {
      LogError("dirty blob {} is lost: its file {} is missing", blob->id.hex(),
               blob->file->name.text());
      blob->damaged = true;
    } else if (lost) {
      WriteDrop(blob->id);
      Forget(*blob);
      continue;
    }
    in_use.insert(blob->file);
    if (blob->unsynced) MarkUnsynced(*blob);
  }
  RebuildSegments();
  std::vector<DataFilePtr> orphans;
  for (const auto& [number, file] : files_) {
    file->missing = !std::exchange(file->exists, true);  // Or it would be created empty.
    if (!in_use.contains(file.get())) orphans.push_back(file);
  }
  for (const DataFilePtr& file : orphans) Abandon(*file);
}

void Catalog::RebuildSegments() {
  struct Tenant {
    uint32_t base;
    uint32_t length;
  };
  std::unordered_map<DataFile*, std::vector<Tenant>> segments;
  for (size_t slot = 0; slot < table_.slots(); ++slot) {
    const Blob* blob = table_.At(slot);
    if (blob == nullptr || !blob->in_segment()) continue;
    segments[blob->file].push_back({blob->base, static_cast<uint32_t>(blob->length)});
  }
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): segments are independent.
  for (auto& [file, tenants] : segments) {
    std::ranges::sort(tenants, {}, &Tenant::base);
    uint64_t punched = 0;
    for (const Tenant& tenant : tenants) {
      const uint64_t gap = tenant.base - std::min<uint64_t>(tenant.base, file->space.end());
      punched += file->space.Free({file->space.Allocate(gap), gap}).bytes;
      file->space.Allocate(tenant.length);
    }
    SetFileBytes(*file, file->space.end() - punched);
  }
}

}  // namespace pcache::worker
