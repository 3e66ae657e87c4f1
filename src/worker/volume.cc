// A volume's space, its upkeep, and the calls that only change the catalog.

#include "worker/volume.h"

#include <algorithm>
#include <bit>

#include "base/cancel.h"
#include "base/log.h"

namespace pcache::worker {
namespace {

// Left free on a disk that others are filling, for the journal and the metadata store.
constexpr uint64_t kMaxHeadroomBytes = 64 * kMiB;
// The kernel writes pages back about as often, so checkpoints add little I/O.
constexpr Duration kCheckpointInterval = 30s;
constexpr size_t kMaxUnsyncedBlobs = 200'000;
constexpr size_t kCheckpointBatch = 4096;
constexpr size_t kMaxUnjournaledBytes = 8 * kMiB;
constexpr int kUpkeepRoundsPerProbe = 5;

}  // namespace

Volume::Volume(const Options& options, Disk& disk, PageCache& page_cache, Pins& pins,
               std::string directory, size_t max_open_files)
    : options_(options),
      disk_(disk),
      page_cache_(page_cache),
      pins_(pins),
      directory_(std::move(directory)),
      journal_(disk, directory_, "pcache.index"),
      drive_(disk, directory_ + "/pcache.data", max_open_files,
             options.memory_bytes / 8 / std::max<size_t>(options.cache_directories.size(), 1),
             options.disk_patience),
      catalog_(journal_) {}

Volume::~Volume() {
  if (!upkeep_) return;
  upkeep_.reset();
  Lock lock(mutex_);
  CommitChanges(lock);
}

void Volume::Start(uint64_t capacity_bytes, uint64_t memory_bytes) {
  capacity_bytes_ = capacity_bytes;
  catalog_.Activate(capacity_bytes, memory_bytes);
  for (size_t slot = 0; slot < catalog_.table().slots(); ++slot) {
    if (Blob* blob = catalog_.table().At(slot)) catalog_.SetPinned(*blob, pins_.Contains(blob->id));
  }
  MeasureFreeSpace();
  upkeep_.emplace("pcache-upkeep", [this] {
    Upkeep();
    return options_.upkeep_interval;
  });
}

uint64_t Volume::UsedBytes() const {
  return catalog_.data_bytes() + reserved_bytes_ + journal_.file_bytes();
}

// On success `bytes` fit, until the lock is released. It may have been released on the way.
Status Volume::MakeRoom(Lock& lock, uint64_t bytes) {
  const uint64_t wanted = bytes + (2 * kPageBytes);  // Rounding, and the journal's records.
  while (true) {
    while (UsedBytes() + wanted > limit_bytes_ || catalog_.index_full()) {
      if (catalog_.EvictOne()) continue;
      if (catalog_.index_full()) {
        return Fail(Code::kNoSpace,
                    "the index of {} is full of dirty or pinned files; raise "
                    "--memory",
                    directory_);
      }
      if (limit_bytes_ < capacity_bytes_) {
        return Fail(Code::kNoSpace, "the disk of {} is full", directory_);
      }
      return Fail(Code::kNoSpace,
                  "the cache in {} is full of data that is dirty, pinned or in "
                  "use; wait for uploads, unpin, or raise --cache-size",
                  directory_);
    }
    if (UsedBytes() + catalog_.garbage_bytes() + wanted <= limit_bytes_) return {};
    if (!healthy()) return Fail(Code::kIo, "the disk of {} is set aside", directory_);
    if (catalog_.has_garbage()) {
      CollectGarbage(lock);
    } else {
      changed_.wait_for(lock, kCancelPollInterval);  // Another thread is collecting it.
    }
  }
}

void Volume::CollectGarbage(Lock& lock) {
  const std::vector<Garbage> batch = catalog_.TakeGarbage();
  if (batch.empty()) return;
  const uint64_t releases = releases_;
  const bool durable = releases > releases_synced_;
  lock.unlock();
  // The journal goes first, or a restart could lend a file with a hole in it, and a power failure
  // could bring back a released blob as dirty and lost.
  const bool recorded = (durable ? SyncJournal() : FlushJournal()).has_value();
  if (!recorded) std::ignore = journal_.Distrust();
  uint64_t bytes = 0;
  for (const Garbage& garbage : batch) {
    // The drive counts failures, and the next start sweeps up what is left.
    switch (garbage.kind) {
      case Garbage::Kind::kFile:
        std::ignore = drive_.Remove(*garbage.file);
        break;
      case Garbage::Kind::kSegmentHole:
        std::ignore = drive_.Punch(*garbage.file, garbage.range);
        break;
      case Garbage::Kind::kChunk:
        PunchAbsentBlocks(garbage);
        break;
    }
    bytes += garbage.bytes;
  }
  lock.lock();
  if (recorded) releases_synced_ = std::max(releases_synced_, releases);
  catalog_.GarbageCollected(bytes);
  changed_.notify_all();
}

void Volume::PunchAbsentBlocks(const Garbage& garbage) {
  const std::scoped_lock content_lock(garbage.file->content_mutex);
  Lock lock(mutex_);
  if (garbage.file->abandoned) return;
  const Chunk* chunk = catalog_.Find(garbage.blob)->FindChunk(ChunkOf(garbage.range.offset));
  BlockMask absent = ~(chunk != nullptr ? chunk->present : 0);
  lock.unlock();
  while (absent != 0) {
    const uint32_t first = std::countr_zero(absent);
    const uint32_t count = std::countr_one(absent >> first);
    std::ignore = drive_.Punch(*garbage.file,
                               {garbage.range.offset + (first * kBlockBytes), count * kBlockBytes});
    absent &= ~MaskOf(first, count);
  }
}

void Volume::MeasureFreeSpace() {
  const auto space = disk_.Measure(directory_);
  if (!space) return;
  const std::scoped_lock lock(mutex_);
  const uint64_t ours = UsedBytes() + catalog_.garbage_bytes() + space->free_bytes;
  const uint64_t headroom = std::min({kMaxHeadroomBytes, space->total_bytes / 64, ours});
  limit_bytes_ = std::min(capacity_bytes_, ours - headroom);
  catalog_.eviction().SetLimit(limit_bytes_ - std::min(limit_bytes_, journal_.file_bytes()));
  changed_.notify_all();
}

// The disk said no, whatever the sums say. Holds until free space is next measured.
void Volume::NoteFull(uint64_t wanted_bytes) {
  const uint64_t used = UsedBytes();
  limit_bytes_ = std::min(limit_bytes_, used - std::min(used, wanted_bytes));
  catalog_.eviction().SetLimit(limit_bytes_);
}

Status Volume::FlushJournal() {
  return drive_.Watched([&] { return journal_.Flush(); });
}

Status Volume::SyncJournal() {
  return journal_.needs_rewrite() ? RewriteJournal()
                                  : drive_.WatchedSync([&] { return journal_.Sync(); });
}

Status Volume::RewriteJournal() {
  size_t cursor = 0;
  const auto write_slice = [&] {
    const std::scoped_lock lock(mutex_);
    return catalog_.Snapshot(cursor);
  };
  return drive_.WatchedSync([&] { return journal_.Rewrite(write_slice); });
}

// For changes whose loss does no harm. A disk that is set aside gets them when it returns.
void Volume::CommitChanges(Lock& lock) {
  changed_.notify_all();
  if (!healthy()) return;
  CollectGarbage(lock);
  lock.unlock();
  std::ignore = FlushJournal();
  lock.lock();
}

void Volume::Upkeep() {
  streams_.DropUnclaimed();
  drive_.ReleaseIdle(options_.idle_file_limit);
  if (!healthy() && (++upkeep_rounds_ % kUpkeepRoundsPerProbe != 0 || !drive_.Probe())) return;
  MeasureFreeSpace();

  Lock lock(mutex_);
  // The cap may be lower than last time.
  while ((UsedBytes() > capacity_bytes_ || catalog_.index_full()) && catalog_.EvictOne()) {
  }
  CommitChanges(lock);
  const uint64_t slack = std::clamp(capacity_bytes_ / 256, 64 * kKiB, 16 * kMiB);
  const bool bloated = journal_.file_bytes() > (2 * catalog_.SnapshotBytes()) + slack;
  std::vector<BlobId> unsynced;
  if (Now() - last_checkpoint_ >= kCheckpointInterval ||
      catalog_.unsynced_count() > kMaxUnsyncedBlobs) {
    unsynced = catalog_.TakeUnsynced();
    last_checkpoint_ = Now();
  }
  lock.unlock();

  for (std::span<const BlobId> left = unsynced; !left.empty() && !Cancelled();) {
    const size_t count = std::min(left.size(), kCheckpointBatch);
    // What fails stays marked as unsynced, and is verified after a power failure.
    std::ignore = SyncBlobs(left.first(count), true);
    left = left.subspan(count);
  }
  if (bloated || journal_.needs_rewrite()) {
    if (const Status rewritten = RewriteJournal(); !rewritten) {
      LogDebug("cannot compact the index: {}", rewritten.error().message);
    }
  }
}

uint64_t Volume::RoomFor(Arrival arrival) {
  if (!healthy() || journal_.buffered_bytes() > kMaxUnjournaledBytes) return 0;
  const std::scoped_lock lock(mutex_);
  return catalog_.eviction().RoomFor(arrival);
}

void Volume::Advance(uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  catalog_.eviction().Advance(bytes);
}

void Volume::Seal(std::span<const BlobId> ids) {
  const std::scoped_lock lock(mutex_);
  for (const BlobId& id : ids) {
    const auto found = catalog_.dirty().find(id);
    if (found != catalog_.dirty().end()) found->second.lease = 0;
  }
}

void Volume::Release(std::span<const BlobId> clean, std::span<const BlobId> dead) {
  Lock lock(mutex_);
  ++releases_;
  for (const BlobId& id : dead) {
    if (Blob* blob = catalog_.Find(id)) catalog_.Drop(*blob);
  }
  for (const BlobId& id : clean) {
    if (Blob* blob = catalog_.Find(id); blob != nullptr && blob->dirty) catalog_.MakeClean(*blob);
  }
  changed_.notify_all();
  lock.unlock();
  // The space waits for upkeep, so that many releases share one sync.
  if (healthy()) std::ignore = FlushJournal();
}

uint64_t Volume::Evict(std::span<const BlobId> ids) {
  Lock lock(mutex_);
  uint64_t bytes = 0;
  for (const BlobId& id : ids) {
    Blob* blob = catalog_.Find(id);
    if (blob == nullptr || blob->dirty || blob->pinned) continue;
    bytes += blob->present_bytes();
    catalog_.Drop(*blob);
  }
  CommitChanges(lock);
  return bytes;
}

void Volume::UpdatePins(std::span<const BlobId> ids) {
  const std::scoped_lock lock(mutex_);
  for (const BlobId& id : ids) {
    if (Blob* blob = catalog_.Find(id)) catalog_.SetPinned(*blob, pins_.Contains(id));
  }
  changed_.notify_all();
}

std::vector<Volume::DirtyBlob> Volume::ListDirty(BlobId after, size_t limit) {
  const std::scoped_lock lock(mutex_);
  std::vector<DirtyBlob> blobs;
  for (auto entry = catalog_.dirty().upper_bound(after);
       entry != catalog_.dirty().end() && blobs.size() < limit; ++entry) {
    blobs.push_back(DescribeDirty(entry->first, entry->second));
  }
  return blobs;
}

std::optional<Volume::DirtyBlob> Volume::FindDirty(BlobId id) {
  const std::scoped_lock lock(mutex_);
  const auto found = catalog_.dirty().find(id);
  if (found == catalog_.dirty().end()) return std::nullopt;
  return DescribeDirty(id, found->second);
}

Volume::DirtyBlob Volume::DescribeDirty(BlobId id, const DirtyState& state) {
  const Blob& blob = *catalog_.Find(id);
  return {id, state.lease, blob.damaged, blob.length, !healthy()};
}

std::optional<Volume::Holding> Volume::Find(BlobId id) {
  const std::scoped_lock lock(mutex_);
  const Blob* blob = catalog_.Find(id);
  if (blob == nullptr) return std::nullopt;
  return Holding{blob->length, blob->present_bytes(), blob->dirty, blob->damaged};
}

std::vector<BlobId> Volume::PiecesOf(BlobId whole) {
  const std::scoped_lock lock(mutex_);
  return catalog_.table().PiecesOf(whole);
}

BlobId Volume::NextBlob(size_t& cursor) {
  const std::scoped_lock lock(mutex_);
  while (cursor < catalog_.table().slots()) {
    if (const Blob* blob = catalog_.table().At(cursor++)) return blob->id;
  }
  return {};
}

Volume::Usage Volume::usage() {
  const std::scoped_lock lock(mutex_);
  return {.capacity_bytes = capacity_bytes_,
          .used_bytes = catalog_.data_bytes(),
          .dirty_bytes = catalog_.dirty_bytes(),
          .pinned_bytes = catalog_.pinned_bytes(),
          .blobs = catalog_.table().size(),
          .evicted_bytes = catalog_.evicted_bytes(),
          .corrupt_blocks = corrupt_blocks_};
}

}  // namespace pcache::worker
