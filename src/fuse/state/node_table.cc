#include "fuse/state/node_table.h"

#include <algorithm>

#include "base/limits.h"
#include "fuse/state/numbering.h"

namespace pcache::fuse {
namespace {

// A node with one short name, its three index slots and the allocator's headers.
constexpr uint64_t kBytesPerNode = sizeof(KnownNode) + 256;
// A name is held by the node's reference, its entry and the index.
constexpr uint64_t kCopiesOfName = 3;
// Its note in the estate, and the slot that finds it.
constexpr uint64_t kBytesPerNote = 256 + 64;

bool SameTime(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

bool ReplacesObject(const client::Attributes& actual, const KnownNode& node) {
  return actual.outside_version != 0 && actual.outside_version != node.outside_version;
}

// The kernel cannot change an inode's type, its backing or a link target it has cached; and it
// must not put pages of two versions of an object in one cache.
bool Outgrows(const client::Attributes& actual, const KnownNode& node) {
  if ((actual.mode & S_IFMT) != (node.told.mode & S_IFMT)) return true;
  if (S_ISDIR(actual.mode)) return false;
  if (ReplacesObject(actual, node)) return true;
  if (S_ISLNK(actual.mode)) return actual.data_version != node.told.data_version;
  return node.backing != 0 && actual.data_version != node.backing_version;
}

std::unexpected<Error> Forgotten(NodeId id) {
  return Fail(Code::kStale, "node {} has been forgotten", id);
}

}  // namespace

bool KnownNode::Misleads(const client::Attributes& actual) const {
  return told.mode != actual.mode || told.uid != actual.uid || told.gid != actual.gid ||
         (S_ISREG(actual.mode) && told.size != actual.size);
}

bool KnownNode::Differs(const client::Attributes& actual) const {
  if (Misleads(actual)) return true;
  return !times_expired &&
         (told.nlink != actual.nlink || !SameTime(told.atime, actual.atime) ||
          !SameTime(told.mtime, actual.mtime) || !SameTime(told.ctime, actual.ctime));
}

NodeTable::NodeTable(const client::Node& root, uint64_t capacity_bytes, Estate* estate)
    : capacity_bytes_(capacity_bytes),
      estate_(estate),
      next_id_(FirstNumberIn(estate) + kRootNode) {
  nodes_[kRootNode] = {.ref = root.ref, .lookups = 1, .told = root.attributes};
  current_[root.ref.ino] = kRootNode;
  if (estate_ != nullptr) Inherit();
}

Result<KnownNode> NodeTable::Get(NodeId id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = nodes_.find(id);
  if (found == nodes_.end()) return Forgotten(id);
  return found->second;
}

Result<client::NodeRef> NodeTable::Ref(NodeId id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = nodes_.find(id);
  if (found == nodes_.end()) return Forgotten(id);
  return found->second.ref;
}

NodeId NodeTable::Find(Ino ino) const {
  const std::scoped_lock lock(mutex_);
  const auto found = current_.find(ino);
  return found == current_.end() ? 0 : found->second;
}

NodeId NodeTable::Find(const Entry& entry) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(entry);
  return found == entries_.end() ? 0 : found->second;
}

std::vector<NodeId> NodeTable::Children(NodeId directory) const {
  const std::scoped_lock lock(mutex_);
  std::vector<NodeId> children;
  for (auto it = entries_.lower_bound({.directory = directory});
       it != entries_.end() && it->first.directory == directory; ++it) {
    children.push_back(it->second);
  }
  return children;
}

std::vector<NodeId> NodeTable::All() const {
  const std::scoped_lock lock(mutex_);
  std::vector<NodeId> all;
  all.reserve(nodes_.size());
  for (const auto& [id, node] : nodes_) all.push_back(id);
  return all;
}

size_t NodeTable::size() const {
  const std::scoped_lock lock(mutex_);
  return nodes_.size();
}

std::string NodeTable::PathOf(NodeId id) const {
  const std::scoped_lock lock(mutex_);
  std::string path;
  for (size_t depth = 0; id != kRootNode && depth <= kMaxDepth; ++depth) {
    const auto found = nodes_.find(id);
    if (found == nodes_.end()) break;
    const KnownNode& node = found->second;
    path.insert(0, '/' + node.ref.name);
    const auto parent = current_.find(node.ref.parent);
    id = parent != current_.end() ? parent->second : 0;
  }
  return path.empty() ? "/" : path;
}

NodeTable::Entered NodeTable::Enter(const Entry& entry, const client::Node& node) {
  const std::scoped_lock lock(mutex_);
  Entered entered;
  if (const auto found = current_.find(node.ref.ino); found != current_.end()) {
    entered.id = found->second;
    if (KnownNode& known = nodes_.at(entered.id); Outgrows(node.attributes, known)) {
      known.replaced = ReplacesObject(node.attributes, known);
      RetireNode(entered.id, known);
      entered.retired = std::exchange(entered.id, 0);
    }
  }
  if (entered.id == 0) {
    entered.id = next_id_++;
    current_[node.ref.ino] = entered.id;
    nodes_[entered.id] = {.ref = node.ref,
                          .size = {node.attributes.size, node.attributes.size},
                          .outside_version = node.attributes.outside_version,
                          .pages_version = node.attributes.data_version};
  }

  KnownNode& known = nodes_.at(entered.id);
  ++known.lookups;
  known.told = node.attributes;
  known.size.Offer(node.attributes.size);
  known.times_expired = false;
  known.used = true;
  AttachEntry(entry, entered.id);
  Keep(entered.id, known);
  return entered;
}

bool NodeTable::Forget(NodeId id, uint64_t lookups) {
  const std::scoped_lock lock(mutex_);
  KnownNode* node = NodeOrNull(id);
  if (node == nullptr || id == kRootNode) return false;
  node->lookups -= std::min(lookups, node->lookups);
  if (node->lookups > 0) {
    Keep(id, *node);
    return false;
  }

  notes_.erase(id);
  while (!node->entries.empty()) DetachEntry(Entry(node->entries.back()));
  while (HasChildren(id)) DetachEntry(Entry(entries_.lower_bound({.directory = id})->first));
  RetireNode(id, *node);
  nodes_.erase(id);
  return true;
}

void NodeTable::Detach(const Entry& entry, NodeId id) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(entry);
  if (found != entries_.end() && found->second == id) DetachEntry(entry);
}

void NodeTable::Move(const Entry& from, const Entry& to) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(from);
  if (found == entries_.end()) {
    DetachEntry(to);
    return;
  }
  const NodeId id = found->second;
  DetachEntry(from);
  AttachEntry(to, id);
  Keep(id, nodes_.at(id));
}

bool NodeTable::Observe(NodeId id, const client::Attributes& actual) {
  const std::scoped_lock lock(mutex_);
  KnownNode* node = NodeOrNull(id);
  if (node == nullptr) return false;
  if (Outgrows(actual, *node)) {
    node->replaced |= ReplacesObject(actual, *node);
    RetireNode(id, *node);
  }
  return !node->retired;
}

void NodeTable::Retire(NodeId id) {
  const std::scoped_lock lock(mutex_);
  if (KnownNode* node = NodeOrNull(id)) RetireNode(id, *node);
}

void NodeTable::Tell(NodeId id, const client::Attributes& attributes) {
  const std::scoped_lock lock(mutex_);
  if (KnownNode* node = NodeOrNull(id)) {
    node->told = attributes;
    node->size.Offer(attributes.size);
    node->times_expired = false;
    Keep(id, *node);
  }
}

void NodeTable::ExpireTimes(NodeId id) {
  const std::scoped_lock lock(mutex_);
  if (KnownNode* node = NodeOrNull(id)) node->times_expired = true;
}

bool NodeTable::HasPages(NodeId id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = nodes_.find(id);
  return found != nodes_.end() && found->second.has_pages;
}

void NodeTable::NotePagesCached(NodeId id) {
  const std::scoped_lock lock(mutex_);
  if (KnownNode* node = NodeOrNull(id)) node->has_pages = true;
}

void NodeTable::NotePagesWanted(NodeId id) {
  const std::scoped_lock lock(mutex_);
  if (KnownNode* node = NodeOrNull(id)) node->wants_pages = true;
}

void NodeTable::NotePagesDropped(NodeId id, uint64_t data_version) {
  const std::scoped_lock lock(mutex_);
  KnownNode* node = NodeOrNull(id);
  if (node != nullptr && std::exchange(node->pages_version, data_version) != data_version)
    Keep(id, *node);
}

Ino NodeTable::BeginEdit(NodeId id) {
  const std::scoped_lock lock(mutex_);
  KnownNode* node = NodeOrNull(id);
  if (node == nullptr) return 0;
  ++node->edits_running;
  return node->ref.ino;
}

void NodeTable::EndEdit(NodeId id) {
  const std::scoped_lock lock(mutex_);
  if (KnownNode* node = NodeOrNull(id)) {
    ++node->edits_finished;
    if (--node->edits_running == 0) node->pages_follow_edits = false;
  }
}

void NodeTable::NoteDataEdit(NodeId id, const DataEdit& edit) {
  const std::scoped_lock lock(mutex_);
  KnownNode* node = NodeOrNull(id);
  if (node == nullptr) return;
  node->told.size = edit.truncates ? edit.size : std::max(node->told.size, edit.size);
  if (!edit.truncates) node->size.Reach(edit.size);
  node->times_expired = true;
  // Pages that were already behind someone else's write stay behind.
  if (node->pages_version == edit.version_before || node->told.size == 0) {
    node->pages_follow_edits = true;
  }
  if (node->pages_follow_edits) node->pages_version = edit.version_after;
  Keep(id, *node);
}

void NodeTable::NoteTruncated(NodeId id, uint64_t size) {
  const std::scoped_lock lock(mutex_);
  if (KnownNode* node = NodeOrNull(id)) {
    const bool may_be_undone = node->lengthenings_begun != node->lengthenings_ended;
    node->size = {size, may_be_undone ? std::max(size, node->size.most()) : size};
    ++node->truncations;
    Keep(id, *node);
  }
}

void NodeTable::NoteShortRead(NodeId id, uint64_t end) {
  const std::scoped_lock lock(mutex_);
  if (KnownNode* node = NodeOrNull(id); node != nullptr && end < node->size.likely_least()) {
    node->size.Cut(end);
    Keep(id, *node);
  }
}

bool NodeTable::BeginLengthening(NodeId id, uint32_t truncations,
                                 const client::Attributes& actual) {
  const std::scoped_lock lock(mutex_);
  KnownNode* node = NodeOrNull(id);
  if (node == nullptr || node->truncations != truncations) return false;
  ++node->lengthenings_begun;
  node->told = actual;  // As good as told, since the kernel will have to ask.
  node->size.BeginPush(actual.size);
  Keep(id, *node);
  return true;
}

uint32_t NodeTable::EndLengthening(NodeId id, bool sent) {
  const std::scoped_lock lock(mutex_);
  KnownNode* node = NodeOrNull(id);
  if (node == nullptr) return 0;
  ++node->lengthenings_ended;
  if (sent) node->size.EndPush();
  return node->truncations;
}

BackingId NodeTable::OpenPassthrough(NodeId id, BackingId offered, uint64_t data_version) {
  const std::scoped_lock lock(mutex_);
  KnownNode* node = NodeOrNull(id);
  if (node == nullptr || node->plain_handles > 0) return 0;
  if (node->backing == 0) {
    if (offered == 0 || node->edits_running > 0) return 0;
    node->backing = offered;
    node->backing_version = data_version;
    Keep(id, *node);
  }
  ++node->passthrough_handles;
  node->used = true;
  return node->backing;
}

bool NodeTable::OpenPlain(NodeId id, bool drops_pages) {
  const std::scoped_lock lock(mutex_);
  KnownNode* node = NodeOrNull(id);
  if (node == nullptr || node->passthrough_handles > 0) return false;
  if (node->backing != 0 && !node->retired) return false;
  if (drops_pages && !node->is_open()) node->has_pages = false;
  ++node->plain_handles;
  node->used = true;
  return true;
}

void NodeTable::CountHandle(NodeId id, bool passthrough) {
  const std::scoped_lock lock(mutex_);
  if (KnownNode* node = NodeOrNull(id))
    ++(passthrough ? node->passthrough_handles : node->plain_handles);
}

bool NodeTable::Close(NodeId id, bool passthrough) {
  const std::scoped_lock lock(mutex_);
  KnownNode* node = NodeOrNull(id);
  if (node == nullptr) return false;
  --(passthrough ? node->passthrough_handles : node->plain_handles);
  return (node->backing != 0 || node->size.most() > node->told.size) && !node->is_open();
}

bool NodeTable::crowded() const {
  const std::scoped_lock lock(mutex_);
  return bytes() > capacity_bytes_ - (capacity_bytes_ / 8);
}

bool NodeTable::full() const {
  const std::scoped_lock lock(mutex_);
  return bytes() > capacity_bytes_;
}

// A clock sweep. Ids are consecutive, so the buckets are roughly in order of age.
std::vector<NodeId> NodeTable::PickIdle(size_t count, bool directories) {
  const std::scoped_lock lock(mutex_);
  std::vector<NodeId> idle;
  for (size_t left = nodes_.bucket_count(); left > 0 && idle.size() < count; --left) {
    idle_hand_ = (idle_hand_ + 1) % nodes_.bucket_count();
    for (auto it = nodes_.begin(idle_hand_); it != nodes_.end(idle_hand_); ++it) {
      auto& [id, node] = *it;
      if (std::exchange(node.used, false) || node.is_open() || id == kRootNode) continue;
      if (S_ISDIR(node.told.mode) && (!directories || HasChildren(id))) continue;
      idle.push_back(id);
    }
  }
  return idle;
}

KnownNode* NodeTable::NodeOrNull(NodeId id) {
  const auto found = nodes_.find(id);
  return found == nodes_.end() ? nullptr : &found->second;
}

bool NodeTable::HasChildren(NodeId directory) const {
  const auto first = entries_.lower_bound({.directory = directory});
  return first != entries_.end() && first->first.directory == directory;
}

void NodeTable::AttachEntry(const Entry& entry, NodeId id) {
  if (const auto found = entries_.find(entry); found != entries_.end()) {
    if (found->second == id) return;
    DetachEntry(entry);
  }
  KnownNode& node = nodes_.at(id);
  // The kernel moves a directory's one entry to wherever it was last found.
  if (S_ISDIR(node.told.mode) && !node.entries.empty()) DetachEntry(Entry(node.entries.back()));
  entries_.emplace(entry, id);
  node.entries.push_back(entry);
  name_bytes_ += entry.name.size();
  NameRef(node);
}

void NodeTable::DetachEntry(const Entry& entry) {
  const auto found = entries_.find(entry);
  if (found == entries_.end()) return;
  const NodeId id = found->second;
  KnownNode& node = nodes_.at(id);
  name_bytes_ -= entry.name.size();
  std::erase(node.entries, entry);
  entries_.erase(found);
  NameRef(node);
  Keep(id, node);
}

void NodeTable::RetireNode(NodeId id, KnownNode& node) {
  if (id == kRootNode) return;
  if (!std::exchange(node.retired, true)) current_.erase(node.ref.ino);
  Keep(id, node);
}

// A node that has lost every name keeps its last one.
void NodeTable::NameRef(KnownNode& node) {
  if (node.entries.empty()) return;
  const Entry& newest = node.entries.back();
  if (const KnownNode* directory = NodeOrNull(newest.directory)) {
    node.ref.parent = directory->ref.ino;
    node.ref.name = newest.name;
  }
}

uint64_t NodeTable::bytes() const {
  return (nodes_.size() * kBytesPerNode) + (notes_.size() * kBytesPerNote) +
         (name_bytes_ * kCopiesOfName);
}

}  // namespace pcache::fuse
