#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/lru_cache.h"
#include "worker/drive.h"
#include "worker/page_cache.h"

namespace pcache::worker {

// Reads large files that are not in memory past the page cache, and so does the reading ahead that
// the kernel would have. As with Drive::Read, a hung disk holds no caller. Thread-safe.
class StreamReader {
 public:
  struct Request {
    DataFile& file;
    uint64_t file_bytes = 0;
    ByteRange range;            // Within a chunk. It starts a block.
    uint64_t wanted_bytes = 0;  // Of those. The rest are read for their checksums.
    bool for_user = true;       // An upload or a scrub brings nothing into the page cache.
    Duration patience;
  };

  StreamReader(Drive& drive, PageCache& page_cache);

  // Fills `parts` in turn, or returns false if the page cache should. What was read ahead may be
  // older than the file, so bytes that fail their check must be read again the ordinary way.
  [[nodiscard]] Result<bool> Read(const Request& request, std::span<const ByteBuffer> parts);

  // Whether most of the file is in memory, or may come into it.
  [[nodiscard]] bool SuitsMemory(DataFile& file, uint64_t file_bytes, Duration patience);
  // Frees what was read ahead for nobody.
  void DropUnclaimed();

 private:
  using ChunkKey = std::pair<uint64_t, uint32_t>;  // A file's number, and a chunk of it.
  struct ChunkKeyHash {
    size_t operator()(const ChunkKey& key) const { return (key.first << 24) ^ key.second; }
  };
  struct Transfer {
    ByteRange range;
    std::shared_ptr<std::byte> buffer;
    std::shared_ptr<Drive::Call> call;
    Instant began;
    uint64_t claimed_bytes = 0;
  };

  [[nodiscard]] Result<Transfer> Begin(DataFile& file, ByteRange range, rpc::PayloadPool& buffers,
                                       Duration wait);
  [[nodiscard]] std::optional<Transfer> Claim(const Request& request);
  [[nodiscard]] bool IsInStream(const Request& request);
  [[nodiscard]] bool WasJustRead(const ChunkKey& key);  // Needs mutex_.
  void ReadAhead(const Request& request, File& open);

  Drive& drive_;
  PageCache& page_cache_;
  std::mutex mutex_;  // Guards the two below. Taken before the drive's.
  std::map<ChunkKey, Transfer> ahead_;
  LruCache<ChunkKey, Instant, ChunkKeyHash> lately_read_;
};

}  // namespace pcache::worker
