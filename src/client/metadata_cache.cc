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

Snapshot MetadataCache::FindNodeLocked(Ino ino) {
  const Snapshot* node = nodes_.Find(ino);
  if (node == nullptr || !IsCurrent(ino, (*node)->parent(), (*node)->revision)) return nullptr;
  return Now() < (*node)->expires ? *node : nullptr;
}

Snapshot MetadataCache::FindNode(Ino ino) {
  const std::scoped_lock lock(mutex_);
  return FindNodeLocked(ino);
}

Snapshot MetadataCache::FindName(Ino directory, std::string_view name) {
  const Revision changed = std::max({everything_changed_.load(),
                                     changed_[SlotOf(pb::Change::ENTRY, directory, name)].load(),
                                     changed_[SlotOf(pb::Change::LISTING, directory)].load()});
  const std::string key = NameKey(directory, name);
  const std::scoped_lock lock(mutex_);
  const NameItem* item = names_.Find(key);
  if (item == nullptr || item->revision < changed || Now() >= item->expires) return nullptr;
  return FindNodeLocked(item->ino);
}

void MetadataCache::Remember(const Snapshot& node) {
  const uint64_t cost = kNodeOverheadBytes + (3 * node->inode.ByteSizeLong());
  const std::scoped_lock lock(mutex_);
  nodes_.Put(node->ino(), node, cost);
}

void MetadataCache::Remember(Ino directory, std::string_view name, const Snapshot& node) {
  Remember(node);
  const std::string key = NameKey(directory, name);
  const std::scoped_lock lock(mutex_);
  names_.Put(key, {node->ino(), node->revision, node->expires},
             kNameOverheadBytes + (2 * key.size()));
}

void MetadataCache::Outdate(const pb::Change& change) {
  changed_[SlotOf(change.kind(), change.ino(), change.name())] = change.revision();
}

void MetadataCache::OutdateAll(Revision revision) { everything_changed_ = revision; }

}  // namespace pcache::client
