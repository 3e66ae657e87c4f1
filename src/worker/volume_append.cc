// Taking dirty bytes, and making them last.

#include <algorithm>
#include <unordered_map>

#include "base/cancel.h"
#include "base/hash.h"
#include "base/stall.h"
#include "worker/volume.h"

namespace pcache::worker {
namespace {

// Large enough for efficient requests, small enough to leave little for the final sync.
constexpr uint64_t kWritebackBytes = 4 * kMiB;
// Appends are checksummed and written in pieces that stay in the processor's cache in between.
constexpr uint64_t kAppendPieceBytes = 512 * kKiB;

// Continues `crcs`, whose last one is of the block that holds `offset` unless a block starts there.
void ExtendCrcs(std::vector<uint32_t>& crcs, uint64_t offset, ByteView bytes) {
  while (!bytes.empty()) {
    if (offset % kBlockBytes == 0) crcs.push_back(0);
    const size_t count = std::min(bytes.size(), kBlockBytes - (offset % kBlockBytes));
    crcs.back() = Crc32c(bytes.first(count), crcs.back());
    offset += count;
    bytes = bytes.subspan(count);
  }
}

}  // namespace

struct Volume::AppendPlan {
  BlobId id;
  LeaseId lease = 0;
  Catalog::Place place;
  Prefix before;
};

// A retry can overtake the call that it repeats, and a repair can meet a writer.
Status Volume::AwaitTurn(Lock& lock, BlobId id) {
  const auto is_free = [&] { return std::ranges::count(appending_, id) == 0; };
  PCACHE_TRY(WaitUntil(changed_, lock, Instant::max(), [&] { return is_free() || drive_.hung(); }));
  return is_free() ? Status() : Fail(Code::kIo, "the disk of {} is not answering", directory_);
}

Status Volume::Reopen(BlobId id, LeaseId lease, bool drop_damaged) {
  Lock lock(mutex_);
  PCACHE_TRY(AwaitTurn(lock, id));
  Blob* blob = catalog_.Find(id);
  if (blob == nullptr) return {};
  if (blob->dirty && !(blob->damaged && drop_damaged)) {
    catalog_.dirty().at(id).lease = lease;
  } else if (!blob->dirty && !blob->suspect && blob->present_bytes() == blob->length && healthy()) {
    catalog_.MakeDirty(*blob, lease);
  } else {
    catalog_.Drop(*blob);
  }
  return {};
}

Status Volume::Append(BlobId id, uint64_t offset, ByteView bytes, LeaseId lease,
                      Duration patience) {
  const MayStall stall([this] { return drive_.hung(); });
  Lock lock(mutex_);
  PCACHE_TRY(AwaitTurn(lock, id));
  appending_.push_back(id);
  Instant deadline = Instant::max();
  Status outcome;
  while (true) {
    outcome = AppendOnce(lock, id, offset, bytes, lease);
    const bool may_pass = Is(outcome, Code::kNoSpace) || (Is(outcome, Code::kIo) && !healthy());
    if (!may_pass) break;
    deadline = std::min(deadline, Now() + patience);
    if (Now() >= deadline) break;
    if (Cancelled()) {
      outcome = Fail(Code::kInterrupted, "interrupted");
      break;
    }
    changed_.wait_for(lock, kCancelPollInterval);
  }
  std::erase(appending_, id);
  changed_.notify_all();
  return outcome;
}

Status Volume::AppendOnce(Lock& lock, BlobId id, uint64_t offset, ByteView bytes, LeaseId lease) {
  const uint64_t end = offset + bytes.size();
  if (const Blob* blob = catalog_.Find(id); blob != nullptr && end <= blob->length) return {};
  if (!healthy()) {
    return Fail(Code::kIo, "the disk of {} is set aside: {}", directory_, drive_.failure());
  }
  // A small blob may have to be copied out of its segment first.
  PCACHE_TRY(MakeRoom(lock, bytes.size() + (offset < kLargeBlobBytes ? offset : 0)));

  AppendPlan plan{.id = id, .lease = lease};
  Blob* blob = catalog_.Find(id);
  if (blob == nullptr) {
    if (offset > 0) return Fail(Code::kNotCached, "blob {} is not here", id.hex());
    plan.place = end < kLargeBlobBytes ? catalog_.AllocateSmall(Catalog::Stream::kWritten, end)
                                       : Catalog::Place{catalog_.NewOwnFile()};
    return WriteAppend(lock, plan, bytes);
  }
  if (!blob->dirty || catalog_.dirty().at(id).lease == 0) {
    return Fail(Code::kConflict, "blob {} is sealed", id.hex());
  }
  if (offset > blob->length) {
    return Fail(Code::kInvalid, "cannot append at byte {} of blob {}, which has {}", offset,
                id.hex(), blob->length);
  }
  bytes = bytes.subspan(blob->length - offset);
  if (blob->in_segment() &&
      (end >= kLargeBlobBytes || !catalog_.ExtendSmall(*blob, bytes.size()))) {
    PCACHE_TRY(MoveToOwnFile(lock, id));
  }
  plan.place = {blob->file->shared_from_this(), blob->base};
  plan.before = Catalog::WholeOf(*blob);
  return WriteAppend(lock, plan, bytes);
}

Status Volume::WriteAppend(Lock& lock, const AppendPlan& plan, ByteView bytes) {
  DataFile& file = *plan.place.file;
  const uint64_t offset = plan.before.length;
  const ByteRange target{plan.place.base + offset, bytes.size()};
  const uint64_t reserved = file.name.segment ? 0 : bytes.size();
  reserved_bytes_ += reserved;
  lock.unlock();

  thread_local std::vector<uint32_t> crcs;
  crcs.assign(offset % kBlockBytes != 0 ? 1 : 0, plan.before.tail_crc);
  Status outcome;
  for (size_t done = 0; outcome && done < bytes.size(); done += kAppendPieceBytes) {
    const ByteView piece = bytes.subspan(done, std::min(kAppendPieceBytes, bytes.size() - done));
    ExtendCrcs(crcs, offset + done, piece);
    outcome = drive_.Write(file, target.offset + done, piece);
  }
  const uint64_t from = RoundDown(target.offset, kWritebackBytes);
  const uint64_t to = RoundDown(target.end(), kWritebackBytes);
  if (outcome && to > from) drive_.StartWriteback(file, {from, to - from});
  if (!outcome && !file.name.segment) std::ignore = drive_.Truncate(file, offset);

  lock.lock();
  reserved_bytes_ -= reserved;
  Blob* blob = catalog_.Find(plan.id);
  const bool unchanged =
      offset == 0 ? blob == nullptr : blob != nullptr && blob->dirty && blob->file == &file;
  if (outcome && !unchanged) {
    outcome = Fail(Code::kConflict, "blob {} was released during an append", plan.id.hex());
  }
  if (!outcome) {
    if (file.name.segment || offset == 0) catalog_.Free(file, target);
    if (Is(outcome, Code::kNoSpace)) NoteFull(bytes.size());
    return outcome;
  }
  if (blob == nullptr) {
    blob = &catalog_.CreateDirty(plan.id, plan.place, plan.lease, pins_.Contains(plan.id));
  }
  catalog_.Extend(*blob, offset + bytes.size(), crcs);
  catalog_.MarkUnsynced(*blob);
  return {};
}

// On success the blob is still dirty, and at the same address.
Status Volume::MoveToOwnFile(Lock& lock, BlobId id) {
  const auto unlocked = [&lock](auto work) {
    lock.unlock();
    Status outcome = work();
    lock.lock();
    return outcome;
  };
  Blob* blob = catalog_.Find(id);
  const Catalog::Place old{blob->file->shared_from_this(), blob->base};
  const uint64_t length = blob->length;
  const DataFilePtr file = catalog_.NewOwnFile();
  const auto still_there = [&]() -> Status {
    if (catalog_.Find(id) == blob && blob->dirty) return {};
    return Fail(Code::kConflict, "blob {} was released during an append", id.hex());
  };

  // The checksums move unchanged, so damage in the copy is still caught.
  Status outcome = unlocked([&]() -> Status {
    const auto buffer = std::make_unique_for_overwrite<std::byte[]>(length);
    const ByteBuffer bytes(buffer.get(), length);
    PCACHE_TRY(drive_.Read(*old.file, old.base, {&bytes, 1}, options_.disk_patience));
    return drive_.Write(*file, 0, bytes);
  });
  if (outcome) outcome = still_there();
  // Bytes that were promised to be durable must be so in the new place before the journal names it.
  const bool promised = outcome && catalog_.dirty().at(id).durable.length > 0;
  if (promised) outcome = unlocked([&] { return drive_.Sync(*file); });
  if (outcome) outcome = still_there();
  if (!outcome) {
    catalog_.Free(*file, {});
    if (Is(outcome, Code::kNoSpace)) NoteFull(length);
    return outcome;
  }
  catalog_.MoveToOwnFile(*blob, *file);
  // And the old place stays until the journal is sure to name the new one.
  if (promised) PCACHE_TRY(unlocked([&] { return CommitJournal(true); }));
  catalog_.Free(*old.file, {old.base, length});
  return still_there();
}

Status Volume::Flush(std::span<const BlobId> ids, bool durable, bool impatient) {
  Lock lock(mutex_);
  std::vector<BlobId> dirty;
  for (const BlobId& id : ids) {
    Blob* blob = catalog_.Find(id);
    if (blob == nullptr || !blob->dirty) continue;
    if (blob->damaged) return Fail(Code::kCorrupt, "dirty blob {} is damaged", id.hex());
    dirty.push_back(id);
    if (!durable && catalog_.dirty().at(id).recorded < blob->length) catalog_.Record(*blob);
  }
  lock.unlock();
  if (dirty.empty()) return {};
  if (impatient && drive_.hung()) {
    return Fail(Code::kIo, "the disk of {} is not answering", directory_);
  }
  const MayStall stall([this] { return drive_.hung(); });
  if (durable) PCACHE_TRY(SyncBlobs(dirty, false));
  return CommitJournal(durable);
}

// Syncs the blobs' files, and then adds records that say so to the journal.
Status Volume::SyncBlobs(std::span<const BlobId> ids, bool checkpoint) {
  struct Pending {
    BlobId id;
    DataFilePtr file;
    Prefix prefix;
  };
  std::vector<Pending> pending;
  Lock lock(mutex_);
  for (const BlobId& id : ids) {
    Blob* blob = catalog_.Find(id);
    if (blob == nullptr) continue;
    if (checkpoint) blob->awaits_checkpoint = false;
    if (!blob->unsynced) continue;
    pending.push_back(
        {id, blob->file->shared_from_this(), blob->dirty ? Catalog::WholeOf(*blob) : Prefix()});
  }
  lock.unlock();

  std::unordered_map<const DataFile*, Status> synced;
  for (const Pending& item : pending) {
    if (checkpoint && Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    if (!synced.contains(item.file.get())) synced[item.file.get()] = drive_.Sync(*item.file);
  }

  Status outcome;
  std::vector<BlobId> moved;
  lock.lock();
  for (const Pending& item : pending) {
    Blob* blob = catalog_.Find(item.id);
    if (blob == nullptr) continue;
    if (blob->file != item.file.get()) {
      if (blob->dirty) moved.push_back(item.id);
    } else if (const Status& status = synced.at(item.file.get()); !status) {
      outcome = status;
    } else if (blob->dirty) {
      Prefix& durable = catalog_.dirty().at(item.id).durable;
      if (item.prefix.length > durable.length) durable = item.prefix;
      blob->unsynced = durable.length < blob->length;
      catalog_.Record(*blob);
    } else if (!blob->awaits_checkpoint) {
      blob->unsynced = false;
      catalog_.Record(*blob);
    }
  }
  lock.unlock();
  // A blob moves at most once, so this goes no deeper.
  return outcome && !moved.empty() ? SyncBlobs(moved, false) : outcome;
}

Status Volume::CommitJournal(bool durable) {
  const auto commit = [&] { return durable ? SyncJournal() : FlushJournal(); };
  if (Status committed = commit(); !Is(committed, Code::kNoSpace)) return committed;
  Lock lock(mutex_);
  NoteFull(journal_.buffered_bytes() + kBlockBytes);
  PCACHE_TRY(MakeRoom(lock, 0));
  lock.unlock();
  return commit();
}

}  // namespace pcache::worker
