#include "worker/cache.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>

#include "base/cancel.h"
#include "base/hash.h"
#include "base/log.h"
#include "rpc/tracer.h"

namespace pcache::worker {
namespace {

constexpr uint64_t kMinCacheBytes = kMiB;
constexpr size_t kMaxQueuedPromotions = 256;

// Each may take two descriptors. At least half are left to loans and connections.
size_t OpenFileAllowance() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) limit.rlim_cur = 1024;
  return std::min<size_t>(limit.rlim_cur / 4, 4096);
}

uint64_t ShareOf(uint64_t whole, uint64_t part, uint64_t total) {
  return static_cast<uint64_t>(static_cast<unsigned __int128>(whole) * part /
                               std::max<uint64_t>(total, 1));
}

// Copies the blocks in `range` that `from` has and `to` lacks, while there is room.
void CopyBlocks(Volume& from, Volume& to, BlobId id, uint64_t size, ByteRange range) {
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(std::min(size, kChunkBytes));
  for (uint64_t next = range.offset; next < range.end() && !Cancelled();) {
    const ByteRange gap = to.FirstGap(id, size, {next, std::min(range.end() - next, kChunkBytes)});
    if (gap.length == 0) {
      next += kChunkBytes;
      continue;
    }
    if (to.RoomFor(Arrival::kPromotion) < gap.length) return;
    const auto hit = from.Read(id, gap.offset, {buffer.get(), gap.length}, Use::kBackground);
    const size_t count = hit ? hit->bytes : 0;
    // Anything but whole blocks means that the blob was replaced by a shorter copy.
    const bool whole =
        gap.offset + count == size || (size >= kLargeBlobBytes && count % kBlockBytes == 0);
    const ByteView bytes(buffer.get(), count);
    if (!whole || !to.Fill(id, size, gap.offset, bytes, Arrival::kPromotion, Tenure::kOwn)) return;
    next = gap.offset + std::max(count, kBlockBytes);
  }
}

}  // namespace

// The memory budget: five eighths for the indexes, a quarter for fetching, and an eighth each for
// pins, the KV cache's keys and reading the disks, which are seldom full together.
Cache::Cache(const Options& options, Disk& disk)
    : options_(options),
      disk_(disk),
      page_cache_(disk),
      pins_(disk, options.memory_bytes / 8),
      no_pins_(disk, 0),
      // A loan from an earlier process must not end one of ours.
      next_loan_((Random64() >> 2) + 1),
      promoter_("pcache-promote", 1, kMaxQueuedPromotions) {}

Status Cache::Open() {
  for (const std::string& directory : options_.cache_directories) {
    if (Status added = AddVolume(directory); !added) {
      return Wrap(std::move(added).error(), "cannot use cache directory " + directory);
    }
  }
  std::ranges::stable_partition(members_, [](const Member& member) { return member.space.memory; });
  if (disks().empty()) {
    return Fail(Code::kInvalid,
                "the cache needs a directory on a disk, because writes would not survive in memory "
                "(tmpfs) alone; add a --cache-dir on a disk");
  }
  std::vector<std::string> directories;
  for (const Member& member : disks()) directories.push_back(member.volume->directory());
  PCACHE_TRY(pins_.Open(directories));
  PCACHE_TRY(DivideCapacity());

  uint64_t total = 0;
  for (const Member& member : members_) total += member.capacity_bytes;
  for (Member& member : members_) {
    member.volume->Start(member.capacity_bytes,
                         ShareOf(options_.memory_bytes / 8 * 5, member.capacity_bytes, total));
    member.scrubber = std::make_unique<Scrubber>(*member.volume, options_.scrub_pause);
  }
  pin_keeper_.emplace("pcache-pins", [this] {
    if (const Status kept = pins_.Checkpoint(); !kept) {
      LogDebug("cannot sync the pins: {}", kept.error().message);
    }
    return options_.upkeep_interval;
  });
  return {};
}

Status Cache::AddVolume(const std::string& directory) {
  if (directory.empty()) return Fail(Code::kInvalid, "its name is empty");
  PCACHE_TRY(disk_.MakeDirectory(directory));
  const Disk::Space space = PCACHE_TRY(disk_.Measure(directory));
  const size_t open_files = OpenFileAllowance() / options_.cache_directories.size();
  auto volume =
      std::make_unique<Volume>(options_, disk_, page_cache_, space.memory ? no_pins_ : pins_,
                               directory, std::max<size_t>(open_files, 8));
  PCACHE_TRY(volume->Recover());
  members_.push_back({.volume = std::move(volume), .space = space});
  if (space.memory) ++memory_count_;
  return {};
}

// Each directory is offered half of the space it could have. A stated size is divided in the same
// proportions, except that memory, which only holds copies, gets at most a quarter.
Status Cache::DivideCapacity() {
  uint64_t on_disk = 0;
  uint64_t in_memory = 0;
  for (Member& member : members_) {
    const auto sharing = std::ranges::count(members_, member.space.device,
                                            [](const Member& other) { return other.space.device; });
    const uint64_t available =
        (member.space.free_bytes / sharing) + member.volume->usage().used_bytes;
    // A disk that is full today still gets a share, for when it is not.
    member.capacity_bytes =
        std::max({available / 2, member.space.total_bytes / sharing / 64, kMinCacheBytes});
    (member.space.memory ? in_memory : on_disk) += member.capacity_bytes;
  }
  const uint64_t stated = options_.cache_bytes;
  if (stated == 0) return {};
  if (stated < kMinCacheBytes * members_.size()) {
    return Fail(Code::kInvalid, "a cache of {} bytes is too small; give --cache-size at least {}M",
                stated, members_.size());
  }
  const uint64_t memory_part =
      std::min({ShareOf(stated, in_memory, in_memory + on_disk), stated / 4, in_memory});
  for (Member& member : members_) {
    member.capacity_bytes = member.space.memory
                                ? ShareOf(memory_part, member.capacity_bytes, in_memory)
                                : ShareOf(stated - memory_part, member.capacity_bytes, on_disk);
  }
  return {};
}

Volume* Cache::MemoryFor(BlobId id) {
  return memory_count_ == 0 ? nullptr : members_[HashOf(id) % memory_count_].volume.get();
}

Volume* Cache::HomeOf(BlobId id) {
  // Weighted rendezvous hashing: concurrent fetches agree, and a failed disk's share is spread.
  Volume* best = nullptr;
  double best_score = 0;
  uint64_t salt = 0;
  for (const Member& member : disks()) {
    ++salt;
    if (!member.volume->healthy()) continue;
    if (disks().size() == 1 || member.volume->Find(id)) return member.volume.get();
    const double draw = std::ldexp(static_cast<double>(HashOf(id, salt) >> 12) + 0.5, -52);
    const double score = static_cast<double>(member.capacity_bytes) / -std::log(draw);
    if (score > best_score) {
      best = member.volume.get();
      best_score = score;
    }
  }
  return best;
}

bool Cache::HasWhole(BlobId id, uint64_t size) {
  return std::ranges::any_of(disks(), [&](const Member& member) {
    const auto held = member.volume->Find(id);
    return held && held->length == size && held->present_bytes == size && member.volume->healthy();
  });
}

std::optional<Volume::Location> Cache::Locate(BlobId id) {
  for (const Member& member : disks()) {
    if (auto location = member.volume->Locate(id)) return location;
  }
  return std::nullopt;
}

template <typename ReadFrom>
Result<Volume::Hit> Cache::ReadFromTiers(BlobId id, uint64_t offset, Use use,
                                         const ReadFrom& read_from) {
  Volume* memory = MemoryFor(id);
  if (memory != nullptr) {
    Volume::Hit hit = PCACHE_TRY(read_from(*memory));
    if (hit.bytes > 0) {
      for (const Member& member : disks()) {
        hit.window_moved |= member.volume->Touch(id, {offset, hit.bytes}, use).window_moved;
      }
      return hit;
    }
  }
  for (const Member& member : disks()) {
    const Volume::Hit hit = PCACHE_TRY(read_from(*member.volume));
    if (hit.bytes == 0) continue;
    NoteDiskHit(*member.volume, id, offset, hit);
    return hit;
  }
  return Volume::Hit();
}

Result<Volume::Hit> Cache::Read(BlobId id, uint64_t offset, ByteBuffer out, Use use) {
  return ReadFromTiers(id, offset, use,
                       [&](Volume& volume) { return volume.Read(id, offset, out, use); });
}

Volume::Hit Cache::FindExcerpt(BlobId id, ByteRange range, Use use, rpc::Excerpt& excerpt) {
  const auto find = [&](Volume& volume) -> Result<Volume::Hit> {
    return volume.FindExcerpt(id, range, use, excerpt);
  };
  return ReadFromTiers(id, range.offset, use, find).value_or(Volume::Hit());
}

void Cache::ReadUnchecked(std::span<Volume::Wanted> all) {
  for (const Member& member : std::span(members_).first(memory_count_))
    member.volume->ReadUnchecked(all);
  std::vector<Volume::Wanted*> left;
  for (Volume::Wanted& wanted : all) {
    if (wanted.hit.bytes == 0) {
      left.push_back(&wanted);
      continue;
    }
    const ByteRange first{wanted.offset,
                          std::min(wanted.hit.bytes, kChunkBytes - (wanted.offset % kChunkBytes))};
    for (const Member& member : disks()) {
      wanted.hit.window_moved |=
          member.volume->Touch(wanted.id, first, Use::kContinuing).window_moved;
    }
  }
  for (const Member& member : disks()) {
    member.volume->ReadUnchecked(all);
    std::erase_if(left, [&](const Volume::Wanted* wanted) {
      NoteDiskHit(*member.volume, wanted->id, wanted->offset, wanted->hit);
      return wanted->hit.bytes > 0;
    });
  }
}

void Cache::NoteDiskHit(Volume& disk, BlobId id, uint64_t offset, const Volume::Hit& hit) {
  Volume* memory = MemoryFor(id);
  if (memory == nullptr || hit.bytes == 0 || !hit.hot) return;
  memory->Advance(hit.bytes);
  Promote(disk, *memory, id, {RoundDown(offset, kChunkBytes), kChunkBytes});
}

void Cache::Promote(Volume& from, Volume& to, BlobId id, ByteRange range) {
  const uint64_t size = from.Find(id).value_or(Volume::Holding()).length;
  if (range.offset >= size) return;
  range.length = std::min(range.length, size - range.offset);

  if (to.RoomFor(Arrival::kPromotion) < range.length) return;
  const std::pair key(id, range.offset);
  const auto copy = [=, this, &from, &to] {
    CopyBlocks(from, to, id, size, range);
    const std::scoped_lock lock(mutex_);
    promoting_.erase(key);
  };
  const std::scoped_lock lock(mutex_);
  if (!promoting_.contains(key) && promoter_.TrySubmit(copy)) promoting_.insert(key);
}

// A blob cannot outgrow its disk, so a new one goes to its home only if that has a fair share of
// the room.
Volume* Cache::DiskForWriting(BlobId id) {
  Volume* roomiest = disks().front().volume.get();
  if (disks().size() == 1) return roomiest;
  uint64_t most_room = 0;
  for (const Member& member : disks()) {
    if (member.volume->Find(id)) return member.volume.get();
    if (const uint64_t room = member.volume->RoomFor(Arrival::kWritten); room > most_room) {
      roomiest = member.volume.get();
      most_room = room;
    }
  }
  Volume* home = HomeOf(id);
  return home != nullptr && home->RoomFor(Arrival::kWritten) >= most_room / 4 * 3 ? home : roomiest;
}

Status Cache::Append(BlobId id, uint64_t offset, ByteView bytes, LeaseId lease, bool impatient) {
  const Duration patience = impatient ? Duration() : options_.space_patience;
  Volume* volume = DiskForWriting(id);
  Status appended = volume->Append(id, offset, bytes, lease, patience);
  // A blob that has not begun can begin elsewhere.
  for (const Member& member : disks()) {
    if (offset > 0 || !Is(appended, Code::kIo)) break;
    if (member.volume.get() != volume && member.volume->healthy()) {
      appended = member.volume->Append(id, offset, bytes, lease, patience);
    }
  }
  return appended;
}

Status Cache::Reopen(BlobId id, LeaseId lease, bool drop_damaged) {
  for (const Member& member : disks()) PCACHE_TRY(member.volume->Reopen(id, lease, drop_damaged));
  return {};
}

Status Cache::Flush(std::span<const BlobId> ids, bool durable, bool impatient) {
  for (const Member& member : disks()) PCACHE_TRY(member.volume->Flush(ids, durable, impatient));
  for (const BlobId& id : ids) {
    const auto has_it = [&](const Member& member) { return member.volume->Find(id).has_value(); };
    if (std::ranges::none_of(disks(), has_it)) {
      return Fail(Code::kNotCached, "blob {} is not here", id.hex());
    }
  }
  return {};
}

void Cache::Seal(std::span<const BlobId> ids) {
  for (const Member& member : disks()) member.volume->Seal(ids);
}

void Cache::Release(std::span<const BlobId> clean, std::span<const BlobId> dead) {
  for (const Member& member : members_) member.volume->Release(clean, dead);
}

uint64_t Cache::Evict(std::span<const BlobId> ids) {
  uint64_t bytes = 0;
  for (const Member& member : members_) {
    const uint64_t evicted = member.volume->Evict(ids);
    if (!member.space.memory) bytes += evicted;
  }
  return bytes;
}

Status Cache::Pin(Ino owner, std::vector<BlobId> ids) {
  const std::vector<BlobId> changed = PCACHE_TRY(pins_.Set(owner, std::move(ids)));
  for (const Member& member : disks()) member.volume->UpdatePins(changed);
  return pins_.Flush();
}

Result<Cache::Lent> Cache::Borrow(BlobId id, const pb::BorrowBlobRequest& request,
                                  std::string_view access_key) {
  if (options_.verify_always) return Fail(Code::kNotCached, "every read is to be verified");
  const uint64_t size = request.size();
  for (const Member& member : members_) {
    if (request.from_memory() && !member.volume->SuitsMemory(id)) {
      return Fail(Code::kWouldBlock, "it is on the disk, and memory has no room for it");
    }
    auto loan = member.volume->Borrow(id, size);
    if (Is(loan, Code::kWouldBlock)) member.scrubber->Expedite(id);
    if (!loan) continue;
    if (member.space.memory) {
      for (const Member& below : disks()) below.volume->Refresh(id, {0, size});
    } else if (Volume* memory = MemoryFor(id); memory != nullptr && loan->hot) {
      memory->Advance(size);
      Promote(*member.volume, *memory, id, {0, size});
    }
    const std::scoped_lock lock(mutex_);
    Lent lent{.loan = next_loan_++, .descriptor = std::move(loan->descriptor)};
    // The lock follows the descriptor into the borrower, and goes when the last copy is closed.
    struct flock mark{.l_type = F_RDLCK, .l_start = static_cast<off_t>(lent.loan), .l_len = 1};
    const bool locked = ::fcntl(lent.descriptor.get(), F_OFD_SETLK, &mark) == 0;
    loans_.emplace(lent.loan,
                   Debt{member.volume.get(), *std::move(loan), std::string(access_key), locked});
    return lent;
  }
  return Fail(Code::kNotCached, "no file to lend");
}

Status Cache::Return(uint64_t loan, std::string_view access_key) {
  std::unique_lock lock(mutex_);
  const auto found = loans_.find(loan);
  if (found == loans_.end()) return {};
  if (!access_key.empty() && access_key != found->second.access_key) {
    return Fail(Code::kDenied, "that loan was not made to this key");
  }
  const Debt debt = std::move(loans_.extract(found).mapped());
  lock.unlock();
  debt.volume->Return(debt.loan);
  return {};
}

void Cache::ReclaimLoans() {
  std::vector<std::tuple<uint64_t, Volume*, DataFilePtr>> out;
  std::unique_lock lock(mutex_);
  for (const auto& [number, debt] : loans_) {
    if (debt.locked) out.emplace_back(number, debt.volume, debt.loan.file);
  }
  lock.unlock();
  for (const auto& [number, volume, file] : out) {
    if (Cancelled()) return;
    if (!volume->IsLocked(file, number)) std::ignore = Return(number, {});
  }
}

std::vector<BlobId> Cache::PiecesOf(BlobId whole) {
  std::vector<BlobId> pieces;
  for (const Member& member : disks()) {
    std::ranges::copy(member.volume->PiecesOf(whole), std::back_inserter(pieces));
  }
  return pieces;
}

Result<pb::StatBlobsReply::State> Cache::Stat(BlobId id, ByteRange range) {
  pb::StatBlobsReply::State state;
  for (const Member& member : disks()) {
    const Volume::Holding holding = PCACHE_TRY(member.volume->Stat(id, range));
    state.set_cached_bytes(std::max(state.cached_bytes(), holding.present_bytes));
    state.set_used_at(std::max(state.used_at(), holding.used_at));
    if (holding.damaged) state.set_damaged(true);
  }
  state.set_pinned(pins_.Contains(id));
  return state;
}

std::vector<Volume::DirtyBlob> Cache::ListDirty(BlobId after, size_t limit) {
  std::vector<Volume::DirtyBlob> all;
  for (const Member& member : disks()) {
    std::ranges::copy(member.volume->ListDirty(after, limit), std::back_inserter(all));
  }
  std::ranges::sort(all, {}, &Volume::DirtyBlob::id);
  all.resize(std::min(all.size(), limit));
  return all;
}

std::optional<Volume::DirtyBlob> Cache::FindDirty(BlobId id) {
  for (const Member& member : disks()) {
    if (auto found = member.volume->FindDirty(id)) return found;
  }
  return std::nullopt;
}

pb::Probes Cache::ProbeDisks() {
  pb::Probes all;
  for (const Member& member : members_) {
    Volume& volume = *member.volume;
    *all.add_probes() =
        rpc::ProbeHop(Hop::kDisk, volume.directory(), [&] { return volume.Exercise(); });
  }
  return all;
}

pb::WorkerStatus Cache::Describe() {
  pb::WorkerStatus status;
  for (const Member& member : members_) {
    const Volume::Usage usage = member.volume->usage();
    pb::WorkerStatus::Disk& disk = *status.add_disks();
    disk.set_path(member.volume->directory());
    disk.set_memory(member.space.memory);
    disk.set_capacity_bytes(usage.capacity_bytes);
    disk.set_used_bytes(usage.used_bytes);
    disk.set_failure(member.volume->failure());
    status.set_capacity_bytes(status.capacity_bytes() + usage.capacity_bytes);
    status.set_used_bytes(status.used_bytes() + usage.used_bytes);
    status.set_corrupt_blocks(status.corrupt_blocks() + usage.corrupt_blocks);
    status.set_scrubbed_bytes(status.scrubbed_bytes() + member.scrubber->scrubbed_bytes());
    if (member.space.memory) continue;
    status.set_dirty_bytes(status.dirty_bytes() + usage.dirty_bytes);
    status.set_pinned_bytes(status.pinned_bytes() + usage.pinned_bytes);
    status.set_blobs(status.blobs() + usage.blobs);
    status.set_evicted_bytes(status.evicted_bytes() + usage.evicted_bytes);
  }
  status.set_direct_bytes(page_cache_.direct_bytes);
  status.set_ring_bytes(page_cache_.ring_bytes);
  const std::scoped_lock lock(mutex_);
  status.set_loans(loans_.size());
  return status;
}

}  // namespace pcache::worker
