#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "base/lru_cache.h"
#include "client/snapshot.h"

namespace pcache::client {

// Recently used nodes and names. Thread-safe.
//
// A change removes nothing. It raises a revision in a fixed table, indexed by a hash of what
// changed, and an item is used only if it is no older. So a reply that was overtaken by a change on
// its way here is ignored like any other old item, and a new listing outdates a million names in
// one step. Old items are swept out as new ones come.
class MetadataCache {
 public:
  explicit MetadataCache(uint64_t memory_bytes);

  [[nodiscard]] Snapshot FindNode(Ino ino);
  [[nodiscard]] Snapshot FindName(Ino directory, std::string_view name);

  void Remember(const Snapshot& node);
  void Remember(Ino directory, std::string_view name, const Snapshot& node);

  void Outdate(const pb::Change& change);
  void OutdateAll(Revision revision);

  // Whether no change is known to the node, or to its parent's listing, after `revision`.
  [[nodiscard]] bool IsCurrent(Ino ino, Ino parent, Revision revision) const;

 private:
  struct NameItem {
    Ino ino = 0;
    Revision revision = 0;
    Instant expires;
  };

  [[nodiscard]] size_t SlotOf(pb::Change::Kind kind, Ino ino, std::string_view name = {}) const;
  [[nodiscard]] bool IsUsable(const Snapshot& node, Instant now) const;
  [[nodiscard]] bool IsUsable(std::string_view key, const NameItem& item, Instant now) const;
  [[nodiscard]] Snapshot FindNodeLocked(Ino ino);

  std::vector<std::atomic<Revision>> changed_;
  std::atomic<Revision> everything_changed_ = 0;

  std::mutex mutex_;  // Guards the two below.
  LruCache<Ino, Snapshot> nodes_;
  LruCache<std::string, NameItem> names_;
};

}  // namespace pcache::client
