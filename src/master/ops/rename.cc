#include "master/keys.h"
#include "master/ops/names.h"
#include "master/ops/ops.h"
#include "master/persist/moves.h"
#include "master/persist/queue.h"
#include "master/rules/enforce.h"
#include "master/transact.h"
#include "master/trash/bin.h"
#include "rpc/content.h"

namespace pcache::master {
namespace {

// Each inherited blob is one more write in the rename's transaction.
constexpr size_t kMaxInheritedBlobs = 64;

Status CheckReplaceable(const Child& moved, const Child& target, bool no_replace) {
  if (no_replace) return Fail(Code::kExists, "'{}' exists", target.name);
  if (IsDirectory(moved.inode) == IsDirectory(target.inode)) return {};
  if (IsDirectory(target.inode))
    return Fail(Code::kIsDirectory, "'{}' is a directory", target.name);
  return Fail(Code::kNotDirectory, "'{}' is not a directory", target.name);
}

// Write, close, rename, and no fsync: if the power fails now, the name must get its old bytes back.
void KeepAsFallback(pb::Inode& successor, const pb::Inode& replaced) {
  if (!successor.unsynced() || !successor.never_synced() || !IsFile(replaced)) return;
  if (replaced.unsynced() && !replaced.has_fallback()) return;
  const pb::Content& safe = replaced.unsynced() ? replaced.fallback() : replaced.content();
  if (rpc::DirtyBlobs(safe).size() > kMaxInheritedBlobs) return;
  *successor.mutable_fallback() = safe;
  successor.mutable_fallback()->set_sequence(0);
  successor.mutable_fallback()->set_inherited(true);
}

// Only the directory's own row moves now. It keeps reading from its old prefix until ExpandMoves.
Status PlaceDirectory(Tree& tree, const pb::Inode& parent, Child& moved) {
  *moved.inode.add_names() = NameIn(parent.ino(), moved.name);
  moved.inode.set_ctime_ns(tree.now_ns());
  moved.folded = false;
  tree.PutRow(parent.ino(), moved.name, moved.entry);
  PCACHE_TRY(tree.PutInode(moved.inode));
  tree.Note({.name = moved.inode.names(0), .files = 1});
  PCACHE_TRY(StartMove(tree, moved.inode.ino(), tree.txn().revision() + 1));
  // Every directory rename reads and writes this, so two cannot each move the other's ancestor.
  tree.txn().Put(keys::PathEpoch(tree.link().id()));
  if (!AreUsual(tree.link(), moved.inode.traits())) PCACHE_TRY(Queue(tree).Sidecar(parent));
  return TouchDirectory(tree, parent);
}

Status CheckNotInside(Tree& tree, const pb::Inode& directory, const pb::Inode& destination) {
  const std::string prefix = PCACHE_TRY(tree.PrefixOf(directory));
  if (!PCACHE_TRY(tree.PrefixOf(destination)).starts_with(prefix)) return {};
  return Fail(Code::kInvalid, "a directory cannot be moved into itself");
}

}  // namespace

Result<pb::NodeReply> Rename(Context& context, const pb::RenameRequest& request) {
  PCACHE_TRY(CheckName(request.from_name()));
  return Mutate(context, request.caller(), [&](Tree& tree) -> Result<Child> {
    const pb::Inode from = PCACHE_TRY(tree.LoadDirectory(request.from_directory()));
    const pb::Inode to = PCACHE_TRY(tree.LoadDirectory(request.to_directory()));
    auto found = PCACHE_TRY(tree.Find(from, request.from_name(), Freshness::kAny));
    if (!found) return Fail(Code::kNotFound, "'{}' does not exist", request.from_name());
    Child moved = std::move(*found);
    const bool is_directory = IsDirectory(moved.inode);
    PCACHE_TRY(CheckNewName(tree, to, request.to_name(), is_directory));
    if (is_directory) PCACHE_TRY(CheckNotInside(tree, moved.inode, to));

    if (auto target = PCACHE_TRY(tree.Find(to, request.to_name(), Freshness::kFresh))) {
      PCACHE_TRY(CheckReplaceable(moved, *target, request.no_replace()));
      if (target->inode.ino() == moved.inode.ino()) return moved;
      KeepAsFallback(moved.inode, target->inode);
      PCACHE_TRY(RemoveToTrash(tree, to, *target, /*overwritten=*/true));
    }
    if (is_directory) {
      PCACHE_TRY(CheckDirectoryMayMove(tree, NameIn(from.ino(), moved.name),
                                       NameIn(to.ino(), request.to_name())));
    }

    PCACHE_TRY(MoveOut(tree, from, moved));
    moved.name = request.to_name();
    PCACHE_TRY(is_directory ? PlaceDirectory(tree, to, moved) : AddName(tree, to, moved));
    return moved;
  });
}

}  // namespace pcache::master
