#include "master/persist/moves.h"

#include "base/cancel.h"
#include "master/keys.h"
#include "master/listing/fold.h"
#include "master/listing/lister.h"
#include "master/ops/names.h"
#include "master/persist/queue.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

Status Requeue(Tree& tree, const pb::Inode& directory, Child child, Revision since) {
  // The walk depends on no row, so read this one again.
  if (auto row = PCACHE_TRY(tree.FindRow(directory.ino(), child.name))) child = std::move(*row);
  if (child.folded) PCACHE_TRY(tree.Save(child));

  Queue queue(tree, since);
  if (!AreUsual(tree.link(), child.inode.traits())) PCACHE_TRY(queue.Sidecar(directory));
  if (IsDirectory(child.inode)) return StartMove(tree, child.inode.ino(), since);
  const pb::Name name = NameIn(directory.ino(), child.name);
  if (child.entry.key() == PCACHE_TRY(tree.KeyOf(name))) return {};
  if (IsFile(child.inode)) return queue.Upload(name, child.entry, child.inode, Timing::kClosed);

  pb::Entry row;
  row.set_ino(child.inode.ino());
  tree.PutRow(directory.ino(), child.name, row);
  return queue.Vacate(child.entry, child.inode);
}

Status FinishMove(Tree& tree, pb::Inode directory, Revision since) {
  const pb::Name& name = directory.names(0);
  const auto own = PCACHE_TRY(tree.FindRow(name.parent(), name.name()));
  if (!own) return Fail(Code::kCorrupt, "the directory '{}' has no row", name.name());
  const std::string prefix = PCACHE_TRY(tree.PrefixOf(directory));
  Queue queue(tree, since);
  if (own->entry.key() != prefix) {
    PCACHE_TRY(queue.Vacate(own->entry, directory));
    directory.clear_has_sidecar();
    pb::Entry row = own->entry;
    row.set_key(prefix);
    tree.PutRow(name.parent(), name.name(), row);
  } else if (directory.has_sidecar()) {
    PCACHE_TRY(queue.Sidecar(directory));
  }
  PCACHE_TRY(queue.Marker(directory));
  Detach(tree, directory);
  tree.txn().Delete(keys::Move(directory.link(), directory.ino()));
  return tree.PutInode(directory);
}

// Does one transaction's worth, and says whether that was the last.
Result<bool> ExpandSome(Tree& tree, Ino ino) {
  const std::string key = keys::Move(tree.link().id(), ino);
  auto move = PCACHE_TRY(tree.txn().Get<pb::Move>(key));
  if (!move) return true;
  const auto directory = PCACHE_TRY(tree.GetInode(ino));
  // Its prefix is stale too if an ancestor was deleted outside.
  if (!directory || Is(tree.PrefixOf(*directory), Code::kStale)) {
    tree.txn().Delete(key);
    return true;
  }
  // Otherwise the move's record would never be deleted, and it would be expanded for ever.
  if (directory->ino() != ino || directory->link() != tree.link().id() ||
      directory->names().empty()) {
    return Fail(Code::kCorrupt, "the record of directory {} is damaged", ino);
  }
  bool more = false;
  const std::string after = move->done_through();
  PCACHE_TRY(
      tree.ForEachChild(*directory, after, Freshness::kFresh, [&](Child& child) -> Result<bool> {
        more = tree.txn().half_full();
        if (more) return false;
        move->set_done_through(child.name);
        if (child.inode.has_source()) tree.context().lister->Prefetch(child);
        PCACHE_TRY(Requeue(tree, *directory, std::move(child), move->since()));
        return true;
      }));
  if (!more) {
    PCACHE_TRY(FinishMove(tree, *directory, move->since()));
    return true;
  }
  move->clear_error();
  tree.txn().Put(key, *move);
  return false;
}

Status Expand(Context& context, Ino ino) {
  while (!PCACHE_TRY(Compute<bool>(context, [ino](Tree& tree) { return ExpandSome(tree, ino); }))) {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
  }
  return RemoveOldPages(context.store, ino);
}

Status NoteFailure(Context& context, const std::string& key, const Error& error) {
  PCACHE_TRY(Transact(context, [&](Tree& tree) -> Status {
    auto move = PCACHE_TRY(tree.txn().Get<pb::Move>(key));
    if (!move || move->error() == error.message) return {};
    move->set_error(error.message);
    tree.txn().Put(key, *move);
    return {};
  }));
  return {};
}

}  // namespace

Status StartMove(Tree& tree, Ino directory, Revision since) {
  const std::string key = keys::Move(tree.link().id(), directory);
  const auto earlier = PCACHE_TRY(tree.txn().Get<pb::Move>(key));
  pb::Move move;
  move.set_since(earlier ? std::min(earlier->since(), since) : since);
  tree.txn().Put(key, move);
  return {};
}

Status ExpandMoves(Context& context) {
  while (true) {
    const auto moves = PCACHE_TRY(
        PCACHE_TRY(Transaction::Begin(context.store)).Scan(keys::Moves(context.link.id()), 64));
    if (moves.empty()) return {};
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    for (const store::Record& move : moves) {
      const Status expanded = Expand(context, keys::UserOf(move.key));
      if (Is(expanded, Code::kInterrupted)) return expanded;
      if (!expanded) return NoteFailure(context, move.key, expanded.error());
    }
  }
}

Status TryAttach(Context& context, Ino ino) {
  PCACHE_TRY(Transact(context, [ino](Tree& tree) -> Status {
    auto directory = PCACHE_TRY(tree.GetInode(ino));
    if (directory && !directory->has_source()) {
      if (PCACHE_TRY(HasMoves(tree))) return {};
      const std::string prefix = PCACHE_TRY(tree.PrefixOf(*directory));
      // Only a removal can leave an object there that no row hides.
      const auto is_unhidden = [&](std::string_view /*key*/, const pb::Pending& pending) {
        return pending.removal() && pending.since() <= directory->detached_revision();
      };
      if (PCACHE_TRY(AnyPending(tree, prefix, is_unhidden))) return {};
      directory->set_source(prefix);
      directory->clear_detached_revision();
      PutEmptyListing(tree.txn(), ino, tree.now_ns());
      PCACHE_TRY(tree.PutInode(*directory));
    }
    tree.txn().Delete(keys::Of(keys::Table::kDetached, ino));
    return {};
  }));
  return {};
}

}  // namespace pcache::master
