// Keeping clean bytes.

#include <algorithm>

#include "base/hash.h"
#include "worker/volume.h"

namespace pcache::worker {
namespace {

// The checksums of up to a chunk of whole blocks.
class ChunkCrcs {
 public:
  void Compute(ByteView bytes) {
    for (size_t at = 0; at < bytes.size(); at += kBlockBytes) {
      crcs_[count_++] = Crc32c(bytes.subspan(at, std::min(kBlockBytes, bytes.size() - at)));
    }
  }
  [[nodiscard]] std::span<const uint32_t> get() const { return std::span(crcs_).first(count_); }

 private:
  std::array<uint32_t, kChunkBlocks> crcs_{};
  size_t count_ = 0;
};

}  // namespace

Status Volume::Fill(BlobId id, uint64_t size, uint64_t offset, ByteView bytes, Arrival arrival,
                    Tenure tenure) {
  PCACHE_CHECK(offset % kBlockBytes == 0 && (size >= kLargeBlobBytes || bytes.size() == size));
  if (!healthy()) return Fail(Code::kIo, "the disk of {} is set aside", directory_);
  Lock lock(mutex_);
  bool retried = false;
  while (!bytes.empty()) {
    const ByteView piece =
        bytes.first(std::min(bytes.size(), kChunkBytes - (offset % kChunkBytes)));
    PCACHE_TRY(MakeRoom(lock, piece.size()));
    Status filled = size < kLargeBlobBytes
                        ? FillSmall(lock, id, piece, arrival, tenure)
                        : FillChunk(lock, id, size, offset, piece, arrival, tenure);
    if (Is(filled, Code::kNoSpace)) {
      NoteFull(piece.size());
      if (!std::exchange(retried, true)) continue;
    }
    PCACHE_TRY(std::move(filled));
    offset += piece.size();
    bytes = bytes.subspan(piece.size());
  }
  lock.unlock();
  std::ignore = FlushJournal();  // The bytes can be served either way.
  return {};
}

// A copy of another length has another last block, so it cannot be added to. It makes way.
Result<Blob*> Volume::FindFillable(BlobId id, uint64_t size) {
  Blob* blob = catalog_.Find(id);
  if (blob == nullptr) return blob;
  if (blob->dirty) return Fail(Code::kExists, "blob {} is dirty", id.hex());
  if (blob->length == size && size >= kLargeBlobBytes) return blob;
  catalog_.Drop(*blob);
  return nullptr;
}

Status Volume::FillSmall(Lock& lock, BlobId id, ByteView bytes, Arrival arrival, Tenure tenure) {
  const Catalog::Place place = catalog_.AllocateSmall(Catalog::Stream::kFetched, bytes.size());
  lock.unlock();
  ChunkCrcs crcs;
  crcs.Compute(bytes);
  Status written = drive_.Write(*place.file, place.base, bytes);
  lock.lock();
  if (written) {
    if (auto vacated = FindFillable(id, bytes.size()); !vacated) {
      written = std::unexpected(std::move(vacated).error());
    }
  }
  if (!written) {
    catalog_.Free(*place.file, {place.base, bytes.size()});
    return written;
  }
  Blob& blob = catalog_.Create(id, place, bytes.size(), pins_.Contains(id));
  catalog_.AddBlocks(blob, 0, crcs.get(), arrival, tenure);
  return {};
}

Status Volume::FillChunk(Lock& lock, BlobId id, uint64_t size, uint64_t offset, ByteView bytes,
                         Arrival arrival, Tenure tenure) {
  Blob* blob = PCACHE_TRY(FindFillable(id, size));
  if (blob == nullptr) {
    blob = &catalog_.Create(id, {catalog_.NewOwnFile()}, size, pins_.Contains(id));
  }
  const DataFilePtr file = blob->file->shared_from_this();
  ++file->writers;
  reserved_bytes_ += bytes.size();
  lock.unlock();

  ChunkCrcs crcs;
  crcs.Compute(bytes);
  const std::scoped_lock content_lock(file->content_mutex);
  Status written = drive_.Write(*file, offset, bytes);

  lock.lock();
  --file->writers;
  reserved_bytes_ -= bytes.size();
  // A blob lives exactly as long as its own file is not abandoned.
  if (file->abandoned) return Fail(Code::kNotCached, "blob {} was dropped", id.hex());
  if (written) {
    catalog_.AddBlocks(*blob, offset, crcs.get(), arrival, tenure);
  } else if (Is(written, Code::kCorrupt) || (blob->present_bytes() == 0 && file->writers == 0)) {
    catalog_.Drop(*blob);
  }
  return written;
}

ByteRange Volume::FirstGap(BlobId id, uint64_t size, ByteRange range) {
  const bool whole = size < kLargeBlobBytes;
  uint64_t start = whole ? 0 : RoundDown(range.offset, kBlockBytes);
  const uint64_t end = whole ? size : std::min(RoundUp(range.end(), kBlockBytes), size);
  if (start >= end) return {};

  const std::scoped_lock lock(mutex_);
  Blob* blob = catalog_.Find(id);
  if (blob == nullptr) return {start, end - start};
  if (blob->dirty) return {};  // Nothing can be added to it.
  const Chunk* chunk = nullptr;
  const auto present = [&](uint64_t offset) {
    if (chunk == nullptr || chunk->index != ChunkOf(offset)) {
      chunk = blob->FindChunk(ChunkOf(offset));
    }
    return chunk != nullptr && (chunk->present & MaskOf(BlockInChunk(offset), 1)) != 0 &&
           std::min(offset + kBlockBytes, size) <= blob->length;
  };
  while (start < end && present(start)) start += kBlockBytes;
  if (start >= end) return {};
  if (whole) return {0, size};
  uint64_t stop = start;
  while (stop < end && !present(stop)) stop += kBlockBytes;
  return {start, std::min(stop, end) - start};
}

void Volume::Refresh(BlobId id, ByteRange range) {
  const std::scoped_lock lock(mutex_);
  Blob* blob = catalog_.Find(id);
  if (blob == nullptr || blob->dirty) return;
  catalog_.SetTenure(*blob, range, Tenure::kOwn);
  for (Chunk* chunk = blob->ChunkFrom(ChunkOf(range.offset));
       chunk != nullptr && chunk->offset() < range.end();
       chunk = blob->ChunkFrom(chunk->index + 1)) {
    if (!chunk->held()) catalog_.eviction().Place(*chunk, Arrival::kWarm);
  }
}

void Volume::SetTenure(BlobId id, ByteRange range, Tenure tenure) {
  const std::scoped_lock lock(mutex_);
  Blob* blob = catalog_.Find(id);
  if (blob == nullptr || blob->dirty || (blob->pinned && tenure == Tenure::kSpare)) return;
  catalog_.SetTenure(*blob, range, tenure);
}

void Volume::Shed(BlobId id, ByteRange range) {
  const std::scoped_lock lock(mutex_);
  for (uint64_t offset = range.offset; offset < range.end(); offset += kChunkBytes) {
    Blob* blob = catalog_.Find(id);  // It goes with its last chunk.
    if (blob == nullptr || blob->exposed) return;
    Chunk* chunk = blob->FindChunk(ChunkOf(offset));
    if (chunk != nullptr && chunk->spare()) catalog_.DropBlocks(*chunk, chunk->present);
  }
}

}  // namespace pcache::worker
