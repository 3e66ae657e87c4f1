#include "client/metadata_cache.h"

#include "base/hash.h"

namespace pcache::client {
namespace {

constexpr size_t kChangeSlots = size_t{1} << 17;

// Roughly what the allocator and the containers add.
constexpr uint64_t kNodeOverheadBytes = 1024;
constexpr uint64_t kNameOverheadBytes = 224;

std::string NameKey(Ino directory, std::string_view name) {
  return BigEndian(directory).append(name);
}

}  // namespace

MetadataCache::MetadataCache(uint64_t memory_bytes)
    : changed_(kChangeSlots), nodes_(memory_bytes / 5 * 4), names_(memory_bytes / 5) {}

size_t MetadataCache::SlotOf(pb::Change::Kind kind, Ino ino, std::string_view name) const {
  return Hash64(name, ino + kind) % changed_.size();
}

bool MetadataCache::IsCurrent(Ino ino, Ino parent, Revision revision) const {
  return revision >= everything_changed_ && revision >= changed_[SlotOf(pb::Change::INODE, ino)] &&
         revision >= changed_[SlotOf(pb::Change::LISTING, parent)];
}

bool MetadataCache::IsUsable(const Snapshot& node, Instant now) const {
  return IsCurrent(node->ino(), node->parent(), node->revision) && now < node->expires;
}

bool MetadataCache::IsUsable(std::string_view key, const NameItem& item, Instant now) const {
  const Ino directory = FromBigEndian(key);
  const std::string_view name = key.substr(sizeof(Ino));
  return item.revision >= everything_changed_ && now < item.expires &&
         item.revision >= changed_[SlotOf(pb::Change::ENTRY, directory, name)] &&
         item.revision >= changed_[SlotOf(pb::Change::LISTING, directory)];
}

Snapshot MetadataCache::FindNodeLocked(Ino ino) {
  const Snapshot* node = nodes_.Find(ino);
  return node != nullptr && IsUsable(*node, Now()) ? *node : nullptr;
}

Snapshot MetadataCache::FindNode(Ino ino) {
  const std::scoped_lock lock(mutex_);
  return FindNodeLocked(ino);
}

Snapshot MetadataCache::FindName(Ino directory, std::string_view name) {
  const std::string key = NameKey(directory, name);
  const std::scoped_lock lock(mutex_);
  const NameItem* item = names_.Find(key);
  if (item == nullptr || !IsUsable(key, *item, Now())) return nullptr;
  return FindNodeLocked(item->ino);
}

void MetadataCache::Remember(const Snapshot& node) {
  const uint64_t cost = kNodeOverheadBytes + (3 * node->inode.ByteSizeLong());
  const std::scoped_lock lock(mutex_);
  nodes_.Sweep([this, now = Now()](Ino, const Snapshot& each) { return !IsUsable(each, now); });
  // Answers overtake each other, and what has been shown must not be taken back.
  const Snapshot shown = FindNodeLocked(node->ino());
  if (!shown || shown->revision <= node->revision) nodes_.Put(node->ino(), node, cost);
}

void MetadataCache::Remember(Ino directory, std::string_view name, const Snapshot& node) {
  Remember(node);
  const std::string key = NameKey(directory, name);
  const std::scoped_lock lock(mutex_);
  names_.Sweep([this, now = Now()](std::string_view each, const NameItem& item) {
    return !IsUsable(each, item, now);
  });
  names_.Put(key, {node->ino(), node->revision, node->expires},
             kNameOverheadBytes + (2 * key.size()));
}

void MetadataCache::Outdate(const pb::Change& change) {
  changed_[SlotOf(change.kind(), change.ino(), change.name())] = change.revision();
}

void MetadataCache::OutdateAll(Revision revision) { everything_changed_ = revision; }

}  // namespace pcache::client
