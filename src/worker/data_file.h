#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "worker/page_cache.h"

namespace pcache::worker {

// Which bytes of a segment are in use. Space is handed out at the end and never twice, so giving it
// back is punching a hole, and no live byte ever has to move.
class SegmentSpace {
 public:
  struct Freed {
    ByteRange hole;      // Whole dead pages, some perhaps punched before.
    uint64_t bytes = 0;  // How much of that is new.
  };

  // Returns the offset.
  uint32_t Allocate(uint64_t length);
  Freed Free(ByteRange range);

  [[nodiscard]] uint64_t end() const { return end_; }
  [[nodiscard]] bool empty() const { return live_bytes_ == 0; }
  [[nodiscard]] std::vector<ByteRange> Holes() const;

 private:
  struct Run {
    uint32_t begin;
    uint32_t end;

    [[nodiscard]] ByteRange WholePages() const;
  };

  uint32_t end_ = 0;
  uint32_t live_bytes_ = 0;
  std::vector<Run> dead_;  // Sorted, and never adjacent.
};

// A file that holds bytes of blobs: a segment that small ones share, or one large blob's own.
struct DataFile : std::enable_shared_from_this<DataFile> {
  struct Name {
    uint64_t number = 0;
    bool segment = false;

    [[nodiscard]] std::string text() const;
    // Nothing for a file that is not ours.
    [[nodiscard]] static std::optional<Name> Parse(std::string_view text);
  };

  explicit DataFile(Name file_name) : name(file_name) {}

  const Name name;

  // Guarded by the volume's mutex.
  uint64_t bytes = 0;  // What it takes on disk, before rounding to pages.
  SegmentSpace space;
  uint32_t loans = 0;
  uint32_t writers = 0;
  bool missing = false;    // It was not on the disk at start.
  bool abandoned = false;  // No blob refers to it any more.

  // Held while a blob's own file is written and the index told, and while it is punched, so that a
  // late punch cannot hit blocks that have come back. Taken before the volume's mutex.
  std::mutex content_mutex;

  PageCache::History history;

  // The drive's.
  std::mutex name_mutex;
  bool exists = false;   // Guarded by name_mutex.
  bool removed = false;  // Guarded by name_mutex.
  std::atomic<bool> name_synced = false;
  // Linux reports a lost write once and then calls the pages clean, so the failure is kept here.
  std::atomic<bool> sync_failed = false;
};

using DataFilePtr = std::shared_ptr<DataFile>;

}  // namespace pcache::worker
