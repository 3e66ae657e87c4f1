#include "worker/stream_reader.h"

#include <algorithm>
#include <cstring>

#include "worker/layout.h"

namespace pcache::worker {
namespace {

// Smaller reads need the page cache, to share the cost of each trip to the disk.
constexpr uint64_t kLeastStreamedBytes = 128 * kKiB;
constexpr uint32_t kChunksAhead = 4;
constexpr size_t kRememberedChunks = 1024;
// A read continues a stream if the chunk before it was read this lately.
constexpr Duration kStreamGap = 1s;
constexpr Duration kStreamBufferWait = 100ms;
constexpr uint64_t kResidencySamples = 16;

}  // namespace

StreamReader::StreamReader(Drive& drive, PageCache& page_cache)
    : drive_(drive), page_cache_(page_cache), lately_read_(kRememberedChunks) {}

Result<bool> StreamReader::Read(const Request& request, std::span<const ByteBuffer> parts) {
  DataFile& file = request.file;
  if (file.name.segment) return false;
  if (request.range.length < kLeastStreamedBytes && !IsInStream(request)) return false;
  const std::shared_ptr<File> open = PCACHE_TRY(drive_.OpenWithin(file, request.patience));
  if (!open || open->IsInMemory(request.range.end() - 1)) return false;
  if (request.for_user) {
    if (page_cache_.Admits(file.history, request.file_bytes)) return false;
    page_cache_.NoteBypass(file.history, request.wanted_bytes);
  }

  std::optional<Transfer> transfer = Claim(request);
  if (!transfer) {
    auto begun = Begin(file, request.range, drive_.demand_buffers(), kStreamBufferWait);
    if (Is(begun, Code::kUnavailable)) return false;
    transfer = PCACHE_TRY(std::move(begun));
  }
  if (request.for_user) ReadAhead(request, *open);
  if (Status read = drive_.Await(*transfer->call, request.patience); !read) {
    // The ordinary way tells which blocks are bad.
    if (!Is(read, Code::kInterrupted) && drive_.healthy()) return false;
    return std::unexpected(std::move(read).error());
  }
  const std::byte* next = transfer->buffer.get() + (request.range.offset - transfer->range.offset);
  for (const ByteBuffer part : parts) {
    if (!part.empty()) std::memcpy(part.data(), next, part.size());
    next += part.size();
  }
  page_cache_.direct_bytes += request.wanted_bytes;
  return true;
}

// A large read that is cut at the edge of a chunk has a small part.
bool StreamReader::IsInStream(const Request& request) {
  const uint64_t number = request.file.name.number;
  const uint32_t chunk = ChunkOf(request.range.offset);
  const std::scoped_lock lock(mutex_);
  return WasJustRead({number, chunk}) || WasJustRead({number, chunk - 1});
}

bool StreamReader::WasJustRead(const ChunkKey& key) {
  const Instant* when = lately_read_.Find(key);
  return when != nullptr && Now() - *when < kStreamGap;
}

Result<StreamReader::Transfer> StreamReader::Begin(DataFile& file, ByteRange range,
                                                   rpc::PayloadPool& buffers, Duration wait) {
  const size_t room = RoundUp(range.length, kPageBytes);
  Transfer transfer{.range = range, .buffer = PCACHE_TRY(buffers.Take(room, wait)), .began = Now()};
  transfer.call = PCACHE_TRY(drive_.Detach([&drive = drive_, kept = file.shared_from_this(),
                                            buffer = transfer.buffer, range, room]() -> Status {
    const std::shared_ptr<File> open = PCACHE_TRY(drive.Open(*kept));
    return open->ReadPages({open.get(), range.offset, {buffer.get(), room}, range.length, true});
  }));
  return transfer;
}

std::optional<StreamReader::Transfer> StreamReader::Claim(const Request& request) {
  const ChunkKey key(request.file.name.number, ChunkOf(request.range.offset));
  const std::scoped_lock lock(mutex_);
  lately_read_.Put(key, Now());
  const auto found = ahead_.find(key);
  if (found == ahead_.end() || found->second.range.end() < request.range.end()) return std::nullopt;
  Transfer& transfer = found->second;
  transfer.claimed_bytes += request.wanted_bytes;
  if (transfer.claimed_bytes < transfer.range.length) return transfer;
  return std::move(ahead_.extract(found).mapped());
}

void StreamReader::ReadAhead(const Request& request, File& open) {
  const uint64_t number = request.file.name.number;
  const uint32_t chunk = ChunkOf(request.range.offset);
  const std::scoped_lock lock(mutex_);
  if (request.range.offset > 0 && !WasJustRead({number, chunk - 1})) return;
  for (uint32_t next = chunk + 1; next <= chunk + kChunksAhead; ++next) {
    const uint64_t offset = next * kChunkBytes;
    if (offset >= request.file_bytes) return;
    const ByteRange range{offset, std::min(kChunkBytes, request.file_bytes - offset)};
    if (ahead_.contains({number, next}) || WasJustRead({number, next}) ||
        open.IsInMemory(range.end() - 1))
      continue;
    Result<Transfer> begun = Begin(request.file, range, drive_.ahead_buffers(), 0s);
    if (!begun) return;
    ahead_.emplace(ChunkKey(number, next), *std::move(begun));
  }
}

bool StreamReader::SuitsMemory(DataFile& file, uint64_t file_bytes, Duration patience) {
  const std::shared_ptr<File> open = drive_.OpenWithin(file, patience).value_or(nullptr);
  if (!open) return true;
  uint64_t found = 0;
  for (uint64_t sample = 0; sample < kResidencySamples; ++sample) {
    found += open->IsInMemory(file_bytes * ((2 * sample) + 1) / (2 * kResidencySamples)) ? 1 : 0;
  }
  return found >= kResidencySamples * 3 / 4 || page_cache_.Admits(file.history, file_bytes);
}

void StreamReader::DropUnclaimed() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(ahead_,
                [now = Now()](const auto& each) { return now - each.second.began > kStreamGap; });
}

}  // namespace pcache::worker
