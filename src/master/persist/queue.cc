#include "master/persist/queue.h"

#include <algorithm>

#include "base/hash.h"
#include "master/keys.h"
#include "master/persist/holds.h"
#include "rpc/content.h"

namespace pcache::master {
namespace {

// A file that keeps changing is still uploaded this often.
constexpr int64_t kMaxCoalescingNs = Duration(30s).count();

// An object has no holes, so a file that is mostly a big one is uploaded only on request.
constexpr uint64_t kMaxUnannouncedZeros = kGiB;

bool IsMostlyHoles(const pb::Content& content) {
  const uint64_t data = rpc::DataBytes(content);
  const bool already_stored = content.base().size() >= content.size();
  return !already_stored && content.size() - data > std::max(kMaxUnannouncedZeros, data);
}

// By its longest extent, which is near enough.
std::string LargestDirtyBlob(const pb::Content& content) {
  const pb::Extent* longest = nullptr;
  for (const pb::Extent& extent : content.extents()) {
    if (extent.dirty() && (longest == nullptr || extent.length() > longest->length()))
      longest = &extent;
  }
  return longest != nullptr ? longest->blob() : std::string();
}

Revision Earlier(Revision known, Revision other) {
  return known == 0 ? other : std::min(known, other);
}

}  // namespace

Result<std::string> PreservedPrefix(Tree& tree) {
  const std::string key = keys::Mark(tree.link().id());
  uint64_t mark = PCACHE_TRY(tree.txn().Get<pb::Number>(key)).value_or(pb::Number()).value();
  if (mark == 0) tree.txn().PutNumber(key, static_cast<int64_t>(mark = (Random64() >> 1) | 1));
  return fmt::format("{}{:016x}-", kPreservedPrefix, mark);
}

Result<std::string> PreservedKey(Tree& tree, const pb::Blob& object, Revision since) {
  // The same on a retry, so that a crash leaks no copy; different the next time the key is reused.
  return fmt::format("{}{}-{}", PCACHE_TRY(PreservedPrefix(tree)),
                     BlobId::OfObject(object.link(), object.key(), object.version()).hex(), since);
}

bool IsPreservedKey(std::string_view key) { return key.starts_with(kPreservedPrefix); }

Queue::Queue(Tree& tree, Revision since)
    : tree_(tree), since_(since != 0 ? since : tree.txn().revision() + 1) {}

Result<pb::Pending> Queue::Reopen(const std::string& key, Revision since) {
  pb::Pending pending = PCACHE_TRY(GetPending(tree_, key)).value_or(pb::Pending());
  pending.set_since(Earlier(pending.since(), since));
  pending.set_next_since(Earlier(pending.next_since(), since));
  pending.set_latest(tree_.txn().revision() + 1);
  return pending;
}

Status Queue::Schedule(const std::string& key, pb::Pending& pending, Timing timing) {
  const int64_t delay_ns = tree_.link().upload_delay_ns();
  const bool was_urgent = pending.first_ns() != 0 && pending.due_ns() == 0;
  if (pending.first_ns() == 0) pending.set_first_ns(tree_.now_ns());
  int64_t due_ns = pending.first_ns() + std::max(kMaxCoalescingNs, delay_ns);
  if (timing != Timing::kOpen) {
    due_ns = std::min(due_ns, tree_.now_ns() + delay_ns);
    pending.set_closed(true);
  }
  pending.set_due_ns(timing == Timing::kUrgent || was_urgent ? 0 : due_ns);
  const Holding holding = pending.removal() ? Holding::kNone : PCACHE_TRY(HoldingOf(tree_, key));
  if (holding == Holding::kAlways || (holding == Holding::kUnlessUrgent && pending.due_ns() != 0)) {
    pending.set_hold(pb::Pending::CACHE_ONLY);
  } else if (pending.hold() == pb::Pending::CACHE_ONLY) {
    pending.clear_hold();
  }
  tree_.txn().Put(keys::Pending(tree_.link().id(), key), pending);
  return {};
}

Status Queue::Upload(const pb::Name& name, pb::Entry entry, const pb::Inode& file, Timing timing) {
  const std::string key = PCACHE_TRY(tree_.KeyOf(name));
  const pb::Entry before = entry;
  entry.set_key(key);
  entry.clear_version();
  tree_.PutRow(name.parent(), name.name(), entry);

  // A file that moves keeps its place in the queue, or a later delete could overtake it.
  Revision since = since_;
  Revision written = since_;
  bool sparse_allowed = false;
  if (!before.key().empty() && before.key() != key) {
    bool bound_for_origin = !before.version().empty();
    if (const auto earlier = PCACHE_TRY(GetPending(tree_, before.key()))) {
      bound_for_origin |= earlier->hold() == pb::Pending::NONE && earlier->due_ns() == 0;
      since = std::min(since, earlier->since());
      if (!earlier->closed()) timing = Timing::kOpen;
      // Dated earlier, the change is the rename of a directory above it, which reorders nothing.
      if (since_ <= tree_.txn().revision()) written = earlier->written();
      sparse_allowed = earlier->sparse_allowed();
    }
    // Its old object is about to be deleted, so a rule must not hold the new one back.
    if (bound_for_origin && PCACHE_TRY(HoldingOf(tree_, key)) == Holding::kUnlessUrgent) {
      timing = Timing::kUrgent;
    }
    PCACHE_TRY(Vacate(before, file));
  }

  pb::Pending pending = PCACHE_TRY(Reopen(key, since));
  if (before.key() == key && pending.expected().empty()) pending.set_expected(before.version());
  if (pending.removal()) pending.set_closed(false);
  pending.set_removal(false);
  pending.set_bytes(file.content().size());
  pending.set_written(written);
  pending.set_blob(LargestDirtyBlob(file.content()));
  pending.clear_missing();
  if (sparse_allowed) pending.set_sparse_allowed(true);
  const bool withhold = !pending.sparse_allowed() && IsMostlyHoles(file.content());
  pending.set_hold(withhold ? pb::Pending::SPARSE : pb::Pending::NONE);
  return Schedule(key, pending, timing);
}

Status Queue::Hasten(const pb::Name& name, Timing timing) {
  const std::string key = PCACHE_TRY(tree_.KeyOf(name));
  auto pending = PCACHE_TRY(GetPending(tree_, key));
  if (!pending || timing == Timing::kOpen) return {};
  return Schedule(key, *pending, timing);
}

Status Queue::Vacate(const pb::Entry& entry, const pb::Inode& node) {
  if (entry.key().empty()) return {};
  const std::string sidecar = SidecarKey(entry.key());
  if (IsDirectory(node) && (node.has_sidecar() || PCACHE_TRY(GetPending(tree_, sidecar)))) {
    PCACHE_TRY(Remove(sidecar));
  }
  return Remove(entry.key(), entry.version());
}

Status Queue::Remove(const std::string& key, const std::string& version) {
  pb::Pending pending = PCACHE_TRY(Reopen(key, since_));
  if (pending.expected().empty()) pending.set_expected(version);
  // The path may have a new holder already, whose upload then replaces the object.
  const auto holder = PCACHE_TRY(tree_.FindRowAt(PathOfKey(key)));
  const bool for_directory = IsMarkerKey(key) || IsSidecarKey(key);
  const bool reused =
      holder && (for_directory ? IsDirectory(holder->inode) : IsFile(holder->inode));
  if (reused && !pending.removal() && pending.first_ns() != 0) {
    tree_.txn().Put(keys::Pending(tree_.link().id(), key), pending);
    return {};
  }
  pending.set_removal(!reused);
  pending.clear_hold();
  pending.clear_bytes();
  pending.clear_missing();
  pending.clear_retry_ns();
  return Schedule(key, pending, Timing::kClosed);
}

Status Queue::Marker(const pb::Inode& directory) {
  if (IsRoot(directory)) return {};
  const std::string key = PCACHE_TRY(tree_.PrefixOf(directory));
  pb::Pending pending = PCACHE_TRY(Reopen(key, since_));
  pending.set_removal(false);
  return Schedule(key, pending, Timing::kClosed);
}

Status Queue::Sidecar(const pb::Inode& directory) {
  const std::string key = SidecarKey(PCACHE_TRY(tree_.PrefixOf(directory)));
  pb::Pending pending = PCACHE_TRY(Reopen(key, since_));
  pending.set_removal(false);
  return Schedule(key, pending, Timing::kClosed);
}

Status Queue::SidecarsOf(const pb::Inode& node) {
  if (IsRoot(node)) return Sidecar(node);
  for (const pb::Name& name : node.names()) {
    PCACHE_TRY(Sidecar(PCACHE_TRY(tree_.LoadDirectory(name.parent()))));
  }
  return {};
}

Result<std::optional<pb::Pending>> GetPending(Tree& tree, std::string_view key,
                                              Transaction::Depend depend) {
  return tree.txn().Get<pb::Pending>(keys::Pending(tree.link().id(), key), depend);
}

Status ForEachPending(Tree& tree, std::string_view prefix, const PendingVisitor& visit,
                      std::string_view from) {
  return tree.txn().ForEach(
      keys::Pending(tree.link().id(), prefix),
      [&](const store::Record& record) -> Result<bool> {
        return visit(keys::RestOf(record.key),
                     PCACHE_TRY(Parse<pb::Pending>(record.key, record.value)));
      },
      keys::Pending(tree.link().id(), from));
}

Result<bool> AnyPending(Tree& tree, std::string_view prefix,
                        const std::function<bool(std::string_view, const pb::Pending&)>& matches) {
  bool found = false;
  PCACHE_TRY(ForEachPending(tree, prefix, [&](std::string_view key, const pb::Pending& pending) {
    found = matches(key, pending);
    return Result<bool>(!found);
  }));
  return found;
}

Status NoteStored(Tree& tree, const std::string& key, const Child& file, const std::string& version,
                  Revision since) {
  const auto parent = PCACHE_TRY(tree.FindRowAt(ParentOfKey(key)));
  if (!parent) return Fail(Code::kCorrupt, "{} has no directory", PathOfKey(key));
  pb::Entry row = file.entry;
  row.set_key(key);
  row.set_version(version);
  tree.PutRow(parent->inode.ino(), file.name, row);
  // The sidecar ties set times and the label to a version.
  if (!AreTiedToBytes(file.inode.traits())) return {};
  return Queue(tree, since).Sidecar(parent->inode);
}

Result<bool> HasMoves(Tree& tree) { return tree.txn().HasAny(keys::Moves(tree.link().id())); }

Result<bool> IsSettled(Tree& tree, const std::string& key) {
  const std::string queued = keys::Pending(tree.link().id(), key);
  return !PCACHE_TRY(tree.txn().Has(queued, Transaction::Depend::kNo)) &&
         !PCACHE_TRY(tree.txn().HasAny(queued + '/'));
}

}  // namespace pcache::master
