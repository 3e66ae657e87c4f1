// Reading, verifying and lending.

#include <fcntl.h>

#include <algorithm>
#include <bit>

#include "base/cancel.h"
#include "base/hash.h"
#include "base/log.h"
#include "worker/scatter_read.h"
#include "worker/volume.h"

namespace pcache::worker {
namespace {

// Dirty bytes have no other copy to turn to.
constexpr int kDirtyPatienceFactor = 4;

// Room for the parts of the first and last block that the caller did not ask for.
ByteBuffer EdgeScratch() {
  thread_local const auto kScratch = std::make_unique_for_overwrite<std::byte[]>(2 * kBlockBytes);
  return {kScratch.get(), 2 * kBlockBytes};
}

uint32_t CrcOfNext(std::span<ByteBuffer> parts, size_t length) {
  uint32_t crc = 0;
  for (ByteBuffer& part : parts) {
    const size_t count = std::min(length, part.size());
    crc = Crc32c(part.first(count), crc);
    part = part.subspan(count);
    length -= count;
  }
  return crc;
}

template <typename Visit>
void ForEachChunkOf(ByteRange range, const Visit& visit) {
  for (uint64_t start = range.offset; start < range.end();) {
    const uint64_t end = std::min(range.end(), RoundDown(start, kChunkBytes) + kChunkBytes);
    visit(ByteRange{start, end - start});
    start = end;
  }
}

bool HasBlocksOf(Blob& blob, ByteRange range) {
  bool all = true;
  ForEachChunkOf(range, [&](ByteRange part) {
    const Chunk* chunk = blob.FindChunk(ChunkOf(part.offset));
    all = all && chunk != nullptr && (MaskOf(part) & ~chunk->present) == 0;
  });
  return all;
}

}  // namespace

// What is needed to read and check some blocks of one chunk without the lock.
struct Volume::ReadPlan {
  DataFilePtr file;
  uint32_t base = 0;
  uint64_t length = 0;  // Of the blob.
  bool dirty = false;
  bool may_stream = false;
  bool for_user = false;
  ByteRange wanted;  // Empty on a miss.
  ByteRange blocks;  // The whole blocks around it.
  std::array<uint32_t, kChunkBlocks> crcs{};
};

Volume::ReadPlan Volume::PlanRead(Blob& blob, ByteRange range) {
  ReadPlan plan;
  const Chunk* chunk = range.offset < blob.length ? blob.FindChunk(ChunkOf(range.offset)) : nullptr;
  if (chunk == nullptr) return plan;
  const uint32_t first = BlockInChunk(range.offset);
  const uint64_t start = RoundDown(range.offset, kBlockBytes);
  const uint64_t run_end = start + (std::countr_one(chunk->present >> first) * kBlockBytes);
  const uint64_t end = std::min({range.end(), run_end, blob.length});
  if (end <= range.offset) return plan;
  plan.file = blob.file->shared_from_this();
  plan.base = blob.base;
  plan.length = blob.length;
  plan.dirty = blob.dirty;
  plan.wanted = {range.offset, end - range.offset};
  plan.blocks = {start, std::min(RoundUp(end, kBlockBytes), blob.length) - start};
  for (uint32_t i = 0; i < BlocksIn(plan.blocks.length); ++i) plan.crcs[i] = chunk->crc(first + i);
  return plan;
}

// Returns the blocks that are damaged.
Result<BlockMask> Volume::ReadBlocks(const ReadPlan& plan, ByteBuffer out) {
  const size_t head = plan.wanted.offset - plan.blocks.offset;
  const size_t tail = plan.blocks.end() - plan.wanted.end();
  const ByteBuffer scratch = head + tail > 0 ? EdgeScratch() : ByteBuffer();
  std::array parts = {scratch.first(head), out.first(plan.wanted.length), scratch.last(tail)};
  const Duration patience = options_.disk_patience * (plan.dirty ? kDirtyPatienceFactor : 1);
  Status read = [&]() -> Status {
    const StreamReader::Request stream{*plan.file,         plan.length,   plan.blocks,
                                       plan.wanted.length, plan.for_user, patience};
    if (plan.may_stream && PCACHE_TRY(streams_.Read(stream, parts))) return {};
    return drive_.Read(*plan.file, plan.base + plan.blocks.offset, parts, patience);
  }();
  if (Is(read, Code::kCorrupt)) return MaskOf(plan.blocks);
  PCACHE_TRY(std::move(read));
  BlockMask damaged = 0;
  const uint32_t first = BlockInChunk(plan.blocks.offset);
  for (uint32_t i = 0; i < BlocksIn(plan.blocks.length); ++i) {
    if (CrcOfNext(parts, kBlockBytes) != plan.crcs[i]) damaged |= MaskOf(first + i, 1);
  }
  return damaged;
}

Result<Volume::Hit> Volume::Read(BlobId id, uint64_t offset, ByteBuffer out, Use use) {
  // Readers hold nothing, so eviction can take the bytes from under them. Only a second mismatch in
  // the same place is damage.
  DataFilePtr mismatched;
  const bool for_user = use == Use::kOpening || use == Use::kContinuing;
  while (true) {
    Lock lock(mutex_);
    Blob* blob = catalog_.Find(id);
    if (blob == nullptr || (!blob->dirty && !healthy())) return Hit();
    ReadPlan plan = PlanRead(*blob, {offset, out.size()});
    plan.may_stream = mismatched == nullptr;
    plan.for_user = for_user;
    if (plan.wanted.length == 0) {
      if (blob->damaged) return Fail(Code::kCorrupt, "the end of dirty blob {} is lost", id.hex());
      return Hit();
    }
    const Hit hit = CountRead(*blob, plan.wanted, std::exchange(use, Use::kBackground));
    lock.unlock();

    const Result<BlockMask> damaged = ReadBlocks(plan, out);
    if (!damaged) {
      if (plan.dirty || Is(damaged, Code::kInterrupted)) return std::unexpected(damaged.error());
      // Writing the blocks again is what makes a disk replace a bad sector.
      if (healthy()) PCACHE_TRY(NoteDamage(id, plan, MaskOf(plan.blocks)));
      return Hit();
    }
    if (*damaged == 0) return hit;
    if (std::exchange(mismatched, plan.file) == plan.file) {
      PCACHE_TRY(NoteDamage(id, plan, *damaged));
      mismatched = nullptr;
    }
  }
}

void Volume::ReadUnchecked(std::span<Wanted> all) {
  std::vector<Scattered> ranges;
  std::vector<Wanted*> found;
  Lock lock(mutex_);
  for (Wanted& wanted : all) {
    const ByteRange range{wanted.offset, wanted.out.size()};
    Blob* blob = wanted.hit.bytes == 0 && range.length > 0 ? catalog_.Find(wanted.id) : nullptr;
    if (blob == nullptr || blob->dirty || range.end() > blob->length || !HasBlocksOf(*blob, range))
      continue;
    ForEachChunkOf(range, [&](ByteRange part) {
      const Hit hit = CountRead(*blob, part, Use::kContinuing);
      wanted.hit = {range.length, hit.hot, wanted.hit.window_moved || hit.window_moved};
    });
    ranges.push_back(
        {blob->file->shared_from_this(), blob->file->bytes, blob->base + range.offset, wanted.out});
    found.push_back(&wanted);
  }
  lock.unlock();
  if (healthy() && ReadScattered(drive_, page_cache_, ranges, options_.disk_patience)) return;
  for (Wanted* wanted : found) wanted->hit.bytes = 0;
}

Volume::Hit Volume::FindExcerpt(BlobId id, ByteRange range, Use use, rpc::Excerpt& excerpt) {
  Lock lock(mutex_);
  Blob* blob = catalog_.Find(id);
  // A segment's pages may come to hold another blob while they are on their way.
  if (blob == nullptr || blob->dirty || blob->in_segment() || !healthy()) return {};
  const ReadPlan plan = PlanRead(*blob, range);
  lock.unlock();
  if (plan.wanted != range || plan.blocks != range) return {};
  // Otherwise the send would wait for the disk, where nothing could leave a hung one behind.
  const std::shared_ptr<File> file = drive_.FindOpen(*plan.file);
  if (!file || !file->IsAllInMemory(range)) return {};

  excerpt = {.file = {file, &file->descriptor()}, .range = range};
  for (uint32_t i = 0; i < BlocksIn(range.length); ++i) {
    excerpt.crc = JoinCrc32c(excerpt.crc, plan.crcs[i],
                             std::min(kBlockBytes, range.length - (i * kBlockBytes)));
  }
  return Touch(id, range, use);
}

Status Volume::NoteDamage(BlobId id, const ReadPlan& plan, BlockMask blocks) {
  Lock lock(mutex_);
  Blob* blob = catalog_.Find(id);
  if (blob == nullptr || blob->file != plan.file.get() || blob->base != plan.base) return {};
  Chunk* chunk = blob->FindChunk(ChunkOf(plan.blocks.offset));
  if (chunk == nullptr || (chunk->present & blocks) == 0) return {};
  const bool dirty = blob->dirty;
  // What a power failure took before it was synced is a miss like any other.
  const bool news = !blob->damaged && !blob->suspect;
  if (news) corrupt_blocks_ += std::popcount(chunk->present & blocks);
  const uint64_t offset = chunk->offset() + (std::countr_zero(blocks) * kBlockBytes);
  if (dirty) {
    blob->damaged = true;
    if (news) catalog_.Record(*blob);
  } else {
    catalog_.DropBlocks(*chunk, blocks);
  }
  lock.unlock();

  const std::string what = fmt::format("blob {} is damaged at byte {}, in {}/{}", id.hex(), offset,
                                       drive_.directory(), plan.file->name.text());
  if (!dirty) {
    if (news) LogWarning("cached {}; it will be fetched again", what);
    return {};
  }
  if (news) LogError("dirty {}", what);
  return Fail(Code::kCorrupt, "dirty {}", what);
}

// `range` lies within one chunk.
Volume::Hit Volume::CountRead(Blob& blob, ByteRange range, Use use) {
  Hit hit{.bytes = range.length};
  Chunk* chunk = blob.FindChunk(ChunkOf(range.offset));
  if (chunk == nullptr || use == Use::kBackground) return hit;
  if (use == Use::kOpening) ++blob.opens;
  if (use != Use::kUpload) blob.NoteUse();
  Eviction& eviction = catalog_.eviction();
  if (use != Use::kUpload) {
    const bool reopened = std::exchange(chunk->opens_seen, blob.opens) != blob.opens;
    eviction.Touch(*chunk, range.length, reopened);
  }
  chunk->unread &= blob.in_segment() ? 0 : ~MaskOf(range);
  hit.window_moved = chunk->unread == 0 && chunk->queue() == Eviction::Queue::kAhead;
  if (hit.window_moved) eviction.Consume(*chunk);
  hit.hot = chunk->hot() && !blob.dirty;
  return hit;
}

bool Volume::CountWholeRead(Blob& blob) {
  bool hot = false;
  Use use = Use::kOpening;
  blob.ForEachChunk([&](Chunk& chunk) {
    const ByteRange whole{chunk.offset(), chunk.PresentBytes()};
    hot = CountRead(blob, whole, std::exchange(use, Use::kContinuing)).hot;
  });
  return hot;
}

Volume::Hit Volume::Touch(BlobId id, ByteRange range, Use use) {
  const std::scoped_lock lock(mutex_);
  Blob* blob = catalog_.Find(id);
  return blob != nullptr ? CountRead(*blob, range, use) : Hit();
}

Result<ByteRange> Volume::VerifyNext(BlobId id, uint64_t offset) {
  Lock lock(mutex_);
  Blob* blob = catalog_.Find(id);
  if (blob == nullptr) return ByteRange();
  const Chunk* chunk = blob->ChunkFrom(ChunkOf(RoundUp(offset, kChunkBytes)));
  if (chunk == nullptr) {
    if (!blob->verified || blob->suspect) {
      blob->verified = true;
      blob->suspect = false;
      catalog_.Record(*blob);
    }
    return ByteRange();
  }
  const ByteRange range{chunk->offset(), std::min(kChunkBytes, blob->length - chunk->offset())};
  lock.unlock();

  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(range.length);
  for (uint64_t next = range.offset; next < range.end();) {
    const Hit hit =
        PCACHE_TRY(Read(id, next, {buffer.get(), range.end() - next}, Use::kBackground));
    // Such a disk reports misses without looking.
    if (!healthy()) return Fail(Code::kIo, "the disk of {} is set aside", directory_);
    next += hit.bytes > 0 ? hit.bytes : kBlockBytes;
  }
  return range;
}

Status Volume::VerifyAll(BlobId id) {
  ByteRange checked = PCACHE_TRY(VerifyNext(id, 0));
  while (checked.length > 0) {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    checked = PCACHE_TRY(VerifyNext(id, checked.end()));
  }
  return {};
}

Result<Volume::Holding> Volume::Stat(BlobId id, ByteRange range) {
  Lock lock(mutex_);
  Blob* blob = catalog_.Find(id);
  if (blob != nullptr && blob->suspect && healthy()) {
    lock.unlock();
    if (const Status checked = VerifyAll(id); Is(checked, Code::kInterrupted)) {
      return std::unexpected(checked.error());
    }
    lock.lock();
    blob = catalog_.Find(id);
  }
  if (blob == nullptr || blob->suspect || (!blob->dirty && !healthy())) return Holding();
  if (blob->used_at == 0 || blob->file->loans > 0) blob->NoteUse();
  Holding holding{.length = blob->length,
                  .dirty = blob->dirty,
                  .damaged = blob->damaged,
                  .used_at = blob->used_at};
  if (range.offset >= blob->length || blob->file->missing) return holding;
  const uint64_t end = range.offset + std::min(range.length, blob->length - range.offset);
  for (const Chunk* chunk = blob->ChunkFrom(ChunkOf(range.offset));
       chunk != nullptr && chunk->offset() < end; chunk = blob->ChunkFrom(chunk->index + 1)) {
    holding.spare |= chunk->spare();
    for (BlockMask left = chunk->present; left != 0; left &= left - 1) {
      const uint64_t start = chunk->offset() + (std::countr_zero(left) * kBlockBytes);
      holding.present_bytes +=
          std::clamp(start + kBlockBytes, range.offset, end) - std::clamp(start, range.offset, end);
    }
  }
  return holding;
}

bool Volume::SuitsMemory(BlobId id) {
  Lock lock(mutex_);
  Blob* blob = catalog_.Find(id);
  if (blob == nullptr || blob->in_segment() || blob->present_bytes() != blob->length) return true;
  const DataFilePtr file = blob->file->shared_from_this();
  const uint64_t length = blob->length;
  lock.unlock();
  return !healthy() || streams_.SuitsMemory(*file, length, options_.disk_patience);
}

Result<Volume::Loan> Volume::Borrow(BlobId id, uint64_t size) {
  Lock lock(mutex_);
  Blob* blob = catalog_.Find(id);
  if (blob == nullptr || size < kLargeBlobBytes || blob->length != size || blob->damaged ||
      blob->present_bytes() != size || (blob->dirty && catalog_.dirty().at(id).lease != 0) ||
      std::ranges::count(appending_, id) > 0 || !healthy()) {
    return Fail(Code::kNotCached, "not whole");
  }
  if (!blob->verified) return Fail(Code::kWouldBlock, "not verified");
  Loan loan{.id = id, .file = blob->file->shared_from_this()};
  if (loan.file->loans++ == 0) catalog_.UpdateHold(*blob);
  catalog_.Expose(*blob);
  lock.unlock();

  const auto descriptor = std::make_shared<UniqueFd>();
  const Status opened =
      drive_.RunDetached(options_.disk_patience, [=, this, file = loan.file]() -> Status {
        PCACHE_TRY(journal_.Flush());
        *descriptor = PCACHE_TRY(drive_.OpenReadOnly(*file));
        if (::lseek(descriptor->get(), 0, SEEK_END) != static_cast<off_t>(size) ||
            ::lseek(descriptor->get(), 0, SEEK_SET) != 0) {
          return Fail(Code::kCorrupt, "its file has another size");
        }
        return {};
      });
  if (!opened) {
    Return(loan);
    return Fail(Code::kNotCached, "cannot lend blob {}: {}", id.hex(), opened.error().message);
  }
  loan.descriptor = std::move(*descriptor);

  lock.lock();
  if (!loan.file->abandoned) loan.hot = CountWholeRead(*blob);
  return loan;
}

std::optional<Volume::Location> Volume::Locate(BlobId id) {
  const std::scoped_lock lock(mutex_);
  Blob* blob = catalog_.Find(id);
  if (blob == nullptr || !healthy()) return std::nullopt;
  CountWholeRead(*blob);
  return Location{drive_.PathOf(*blob->file), blob->base};
}

void Volume::Return(const Loan& loan) {
  const std::scoped_lock lock(mutex_);
  catalog_.EndLoan(*loan.file, loan.id);
  changed_.notify_all();
}

bool Volume::IsLocked(const DataFilePtr& file, uint64_t byte) {
  if (!healthy()) return true;
  const auto unlocked = std::make_shared<std::atomic<bool>>(false);
  std::ignore = drive_.RunDetached(options_.disk_patience, [=, this]() -> Status {
    const auto descriptor = drive_.OpenReadOnly(*file);
    struct flock probe{.l_type = F_WRLCK, .l_start = static_cast<off_t>(byte), .l_len = 1};
    *unlocked = descriptor && ::fcntl(descriptor->get(), F_OFD_GETLK, &probe) == 0 &&
                probe.l_type == F_UNLCK;
    return {};
  });
  return !*unlocked;
}

}  // namespace pcache::worker
