// Opening a volume, whatever state it was left in.

#include <algorithm>

#include "base/hash.h"
#include "base/log.h"
#include "worker/volume.h"

namespace pcache::worker {
namespace {

// A file system's own blocks, such as an extent tree, count as allocated too.
bool HoldsStrayBlocks(const File::Usage& usage, const DataFile& file) {
  return usage.allocated > RoundUp(file.bytes, kPageBytes) + (file.bytes / 256) + kPageBytes;
}

std::vector<ByteRange> HolesOf(Blob& blob) {
  std::vector<ByteRange> holes;
  uint64_t present_end = 0;
  const auto hole_until = [&](uint64_t offset) {
    if (offset > present_end) holes.push_back({present_end, offset - present_end});
  };
  blob.ForEachChunk([&](const Chunk& chunk) {
    for (uint32_t block = 0; block < kChunkBlocks; ++block) {
      if ((chunk.present & MaskOf(block, 1)) == 0) continue;
      hole_until(chunk.offset() + (block * kBlockBytes));
      present_end = chunk.offset() + ((block + 1) * kBlockBytes);
    }
  });
  hole_until(RoundUp(blob.length, kBlockBytes));
  return holes;
}

Status TrimFile(Drive& drive, DataFile& file, Blob* owner) {
  const auto usage = drive.Measure(file);
  if (Is(usage, Code::kCorrupt)) return {};  // Missing, as reads will find.
  if (!usage) return std::unexpected(usage.error());
  const uint64_t end = owner != nullptr ? owner->length : file.space.end();
  if (usage->size > end) PCACHE_TRY(drive.Truncate(file, end));
  if (!HoldsStrayBlocks(*usage, file)) return {};
  for (const ByteRange hole : owner != nullptr ? HolesOf(*owner) : file.space.Holes()) {
    PCACHE_TRY(drive.Punch(file, hole));
  }
  return {};
}

}  // namespace

Status Volume::Recover() {
  PCACHE_TRY(disk_.MakeDirectory(drive_.directory()));
  auto locked = disk_.Lock(directory_ + "/pcache.lock");
  if (Is(locked, Code::kWouldBlock)) {
    return Fail(Code::kConflict,
                "it is already in use; stop the PCache that has it, or give another --cache-dir");
  }
  directory_lock_ = PCACHE_TRY(std::move(locked));
  Status probed = drive_.Probe();
  if (Is(probed, Code::kUnsupported)) {
    return Fail(Code::kUnsupported,
                "its file system has no sparse files; use ext4, XFS, Btrfs or ZFS");
  }
  PCACHE_TRY(std::move(probed));

  PCACHE_TRY(journal_.Open([this](std::string_view record) { catalog_.Replay(record); }));
  std::vector<DataFile::Name> files;
  const std::vector<std::string> names = PCACHE_TRY(disk_.List(drive_.directory()));
  for (const std::string& name : names) {
    if (const auto parsed = DataFile::Name::Parse(name)) files.push_back(*parsed);
  }
  catalog_.FinishReplay(files);
  if (journal_.suspect()) PCACHE_TRY(RecoverFromPowerFailure());
  if (const Status trimmed = TrimFiles(); !trimmed) {
    LogWarning("cannot free stray cache blocks: {}", trimmed.error().message);
  }
  return {};
}

Status Volume::RecoverFromPowerFailure() {
  // `exposed` stays: a journal that is merely damaged may be from this boot, with mappings alive.
  for (size_t slot = 0; slot < catalog_.table().slots(); ++slot) {
    Blob* blob = catalog_.table().At(slot);
    if (blob == nullptr) continue;
    blob->verified = false;
    if (!blob->dirty) {
      blob->suspect = blob->suspect || blob->unsynced;
      continue;
    }
    if (!blob->unsynced || blob->damaged) continue;
    const Prefix kept = PCACHE_TRY(SurvivingPrefix(*blob));
    if (kept.length == 0) {
      catalog_.Drop(*blob);
      continue;
    }
    if (!blob->damaged) PCACHE_TRY(drive_.Sync(*blob->file));
    if (blob->in_segment()) {
      catalog_.Free(*blob->file, {blob->base + kept.length, blob->length - kept.length});
    }
    catalog_.Shorten(*blob, kept);
  }
  // On a full disk the old journal stays, and the next start goes through all this again.
  Status rewritten = RewriteJournal();
  return Is(rewritten, Code::kNoSpace) ? Status() : rewritten;
}

// The longest prefix that passes its checksums, but never less than was synced.
Result<Prefix> Volume::SurvivingPrefix(Blob& blob) {
  const Prefix durable = catalog_.dirty().at(blob.id).durable;
  std::string block;
  const auto intact = [&](Prefix prefix) -> Result<bool> {
    const uint64_t start = RoundDown(prefix.length - 1, kBlockBytes);
    block.resize(prefix.length - start);
    const ByteBuffer buffer = AsBuffer(block);
    Status read = drive_.Read(*blob.file, blob.base + start, {&buffer, 1}, options_.disk_patience);
    if (Is(read, Code::kCorrupt)) return false;
    PCACHE_TRY(std::move(read));
    return Crc32c(buffer) == prefix.tail_crc;
  };
  if (durable.length > 0 && !PCACHE_TRY(intact(durable))) {
    LogError("dirty blob {} lost bytes that had been synced", blob.id.hex());
    blob.damaged = true;
    return durable;
  }
  Prefix kept = durable;
  while (kept.length < blob.length) {
    const uint64_t start = RoundDown(kept.length, kBlockBytes);
    const Prefix longer{std::min(start + kBlockBytes, blob.length),
                        blob.FindChunk(ChunkOf(start))->crc(BlockInChunk(start))};
    if (!PCACHE_TRY(intact(longer))) break;
    kept = longer;
  }
  return kept;
}

// Frees what the last process wrote but never recorded, or evicted but never punched.
Status Volume::TrimFiles() {
  for (const auto& [number, file] : catalog_.files()) {
    if (file->name.segment) PCACHE_TRY(TrimFile(drive_, *file, nullptr));
  }
  for (size_t slot = 0; slot < catalog_.table().slots(); ++slot) {
    Blob* blob = catalog_.table().At(slot);
    if (blob == nullptr || blob->in_segment()) continue;
    // Looking at every file would make a large cache slow to start.
    if (blob->dirty || blob->unsynced || blob->present_bytes() < blob->length) {
      PCACHE_TRY(TrimFile(drive_, *blob->file, blob));
    }
  }
  return {};
}

}  // namespace pcache::worker
