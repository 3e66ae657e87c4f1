#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/ids.h"
#include "base/lru_cache.h"
#include "base/result.h"
#include "proto/records.pb.h"
#include "store/store.h"

namespace pcache::master {

// One folded entry of a directory.
struct Listed {
  std::string name;
  uint32_t type = 0;  // S_IFREG, S_IFDIR and so on.
  uint64_t size = 0;
  std::string version;  // Empty unless an object is behind it.
  int64_t mtime_ns = 0;
  int64_t ctime_ns = 0;
  // Tells this holder of the name from an earlier one, which may live on under another name.
  uint64_t birth = 0;
  Ino ino = 0;        // Only if it does not follow from directory, name and birth.
  BlobId blob;        // Only if it does not follow from key and version.
  std::string extra;  // A pb::ListingExtra, or nothing.

  bool operator==(const Listed&) const = default;
};

[[nodiscard]] Ino InoOf(Ino directory, const Listed& listed);

// The entry as the record it would have if it were a row. `directory` must have a source.
[[nodiscard]] Result<pb::Inode> Unfold(const pb::Link& link, const pb::Inode& directory,
                                       const Listed& listed);

// Collects entries, in order of name, into one stored page.
class PageWriter {
 public:
  void Add(const Listed& listed);

  [[nodiscard]] bool empty() const { return columns_.types().empty(); }
  [[nodiscard]] bool full() const;
  [[nodiscard]] const std::string& last_name() const { return last_name_; }

  // Returns the stored form, and starts a new page.
  [[nodiscard]] std::string Finish();

 private:
  pb::ListingPage columns_;
  std::string last_name_;
  int64_t last_mtime_ns_ = 0;
};

// A stored page, opened for reading. Immutable.
class Page {
 public:
  [[nodiscard]] static Result<std::shared_ptr<const Page>> Decode(std::string_view stored);

  [[nodiscard]] int count() const { return columns_.sizes_size(); }
  [[nodiscard]] std::string_view name(int index) const;
  [[nodiscard]] Listed At(int index) const;
  // The index of the first name that is not less than `wanted`.
  [[nodiscard]] int LowerBound(std::string_view wanted) const;
  [[nodiscard]] uint64_t memory_bytes() const;

 private:
  // Here the *_sizes columns hold end offsets, and mtime_steps the times themselves.
  pb::ListingPage columns_;
};

// Decoded pages. The value under a page's key never changes, so nothing here goes stale. Those that
// lie unused make way, since most are of listings that have been replaced. Thread-safe.
class PageCache {
 public:
  explicit PageCache(uint64_t memory_bytes) : pages_(memory_bytes) {}

  [[nodiscard]] Result<std::shared_ptr<const Page>> Open(const store::Record& record);

 private:
  struct Kept {
    std::shared_ptr<const Page> page;
    Instant used_at;
  };

  std::mutex mutex_;
  LruCache<std::string, Kept> pages_;
};

}  // namespace pcache::master
