#include "master/ops/names.h"

#include <algorithm>

#include "base/hash.h"
#include "base/limits.h"
#include "master/keys.h"
#include "master/listing/fold.h"
#include "master/persist/queue.h"
#include "master/persist/rebase.h"
#include "rpc/content.h"

namespace pcache::master {
namespace {

Status CheckEmpty(Tree& tree, const Child& directory) {
  pb::NodeRef ref;
  ref.set_ino(directory.inode.ino());
  ref.set_parent(directory.inode.names(0).parent());
  ref.set_name(directory.name);
  // A create writes a row, and depends on the inode that the removal deletes: one of them loses.
  tree.txn().ForbidWrites(keys::Entry(ref.ino(), {}));
  return tree.ForEachChild(PCACHE_TRY(tree.LoadDirectory(ref)), {}, Freshness::kFresh,
                           [&](Child& /*child*/) -> Result<bool> {
                             return Fail(Code::kNotEmpty, "'{}' is not empty", directory.name);
                           });
}

void NoteDeparture(Tree& tree, const pb::Inode& directory, const Child& child) {
  tree.Note(
      {.name = NameIn(directory.ino(), child.name), .bytes = -SizeOf(child.inode), .files = -1});
}

}  // namespace

pb::Name NameIn(Ino directory, std::string_view name) {
  pb::Name result;
  result.set_parent(directory);
  result.set_name(std::string(name));
  return result;
}

void EraseName(pb::Inode& inode, Ino directory, std::string_view name) {
  auto& names = *inode.mutable_names();
  const auto found = std::find_if(names.begin(), names.end(), [&](const pb::Name& each) {
    return each.parent() == directory && each.name() == name;
  });
  if (found != names.end()) names.erase(found);
}

Status CheckNewName(Tree& tree, const pb::Inode& directory, std::string_view name,
                    bool for_directory) {
  PCACHE_TRY(CheckName(name));
  if (IsRoot(directory) && name == kOwnDirectory) {
    return Fail(Code::kNotPermitted, "the name '{}' is reserved for PCache", name);
  }
  const std::string prefix = PCACHE_TRY(tree.PrefixOf(directory));
  const size_t limit = tree.context().origin->max_key_bytes();
  if (prefix.size() + name.size() + (for_directory ? 1 : 0) > limit) {
    return Fail(Code::kNameTooLong, "a path in this origin may have at most {} bytes", limit);
  }
  if (std::cmp_greater_equal(std::ranges::count(prefix, '/'), kMaxDepth)) {
    return Fail(Code::kNameTooLong, "a path may have at most {} names", kMaxDepth);
  }
  return {};
}

pb::Inode NewInode(const Tree& tree, const pb::Inode& parent, const pb::Traits& traits) {
  pb::Inode inode;
  // Random, so that no counter is written by every create; the top bits keep it positive and large.
  inode.set_ino(Random64() >> 2 | uint64_t{1} << 62);
  inode.set_link(parent.link());
  *inode.mutable_traits() = traits;
  ChooseMode(*inode.mutable_traits(), traits.mode());
  if ((parent.traits().mode() & S_ISGID) != 0) {
    inode.mutable_traits()->set_gid(parent.traits().gid());
    if (IsDirectory(inode)) inode.mutable_traits()->set_mode(traits.mode() | S_ISGID);
  }
  inode.set_mtime_ns(tree.now_ns());
  inode.set_ctime_ns(tree.now_ns());
  inode.set_unsynced(IsFile(inode));
  inode.set_never_synced(IsFile(inode));
  return inode;
}

Status CheckExpected(const Child& child, uint64_t data_version) {
  if (IsFile(child.inode) && rpc::DataVersion(child.inode.content()) == data_version) return {};
  return Fail(Code::kConflict, "'{}' has been changed or replaced", child.name);
}

Status AddName(Tree& tree, const pb::Inode& directory, Child& child, bool open) {
  const pb::Name name = NameIn(directory.ino(), child.name);
  *child.inode.add_names() = name;
  child.inode.set_ctime_ns(tree.now_ns());
  child.entry.set_ino(child.inode.ino());
  child.folded = false;
  PCACHE_TRY(tree.PutInode(child.inode));
  tree.Note({.name = name, .bytes = SizeOf(child.inode), .files = 1});

  Queue queue(tree);
  if (IsFile(child.inode)) {
    PCACHE_TRY(
        queue.Upload(name, child.entry, child.inode, open ? Timing::kOpen : Timing::kClosed));
  } else {
    pb::Entry row;
    row.set_ino(child.inode.ino());
    tree.PutRow(directory.ino(), child.name, row);
    PCACHE_TRY(queue.Vacate(child.entry, child.inode));
  }
  if (!AreUsual(tree.link(), child.inode.traits())) PCACHE_TRY(queue.Sidecar(directory));
  return TouchDirectory(tree, directory);
}

Status AddDirectory(Tree& tree, const pb::Inode& parent, Child& child) {
  pb::Inode& directory = child.inode;
  *directory.add_names() = NameIn(parent.ino(), child.name);
  const std::string prefix = PCACHE_TRY(tree.PrefixOf(directory));
  // Objects of an earlier directory with this path may still be there, and must not show.
  if (PCACHE_TRY(HasMoves(tree)) ||
      PCACHE_TRY(tree.txn().HasAny(keys::Pending(directory.link(), prefix)))) {
    Detach(tree, directory);
  } else {
    directory.set_source(prefix);
    PutEmptyListing(tree.txn(), directory.ino(), tree.now_ns());
  }
  child.entry.set_ino(directory.ino());
  child.entry.set_key(prefix);
  tree.PutRow(parent.ino(), child.name, child.entry);
  PCACHE_TRY(tree.PutInode(directory));
  tree.Note({.name = directory.names(0), .files = 1});

  Queue queue(tree);
  PCACHE_TRY(queue.Marker(directory));
  if (!AreUsual(tree.link(), directory.traits())) PCACHE_TRY(queue.Sidecar(parent));
  return TouchDirectory(tree, parent);
}

Status MoveOut(Tree& tree, const pb::Inode& directory, Child& child) {
  tree.PutRow(directory.ino(), child.name, pb::Entry());
  EraseName(child.inode, directory.ino(), child.name);
  NoteDeparture(tree, directory, child);
  Queue queue(tree);
  PCACHE_TRY(queue.Marker(directory));
  if (!AreUsual(tree.link(), child.inode.traits())) PCACHE_TRY(queue.Sidecar(directory));
  return TouchDirectory(tree, directory);
}

Status RemoveName(Tree& tree, const pb::Inode& directory, Child& child) {
  pb::Inode& inode = child.inode;
  if (IsDirectory(inode)) PCACHE_TRY(CheckEmpty(tree, child));
  tree.PutRow(directory.ino(), child.name, pb::Entry());
  EraseName(inode, directory.ino(), child.name);
  NoteDeparture(tree, directory, child);
  inode.set_ctime_ns(tree.now_ns());

  if (IsDirectory(inode)) {
    PCACHE_TRY(DiscardDirectory(tree, inode.ino()));
  } else if (!inode.names().empty()) {
    PCACHE_TRY(tree.PutInode(inode));
  } else if (IsFile(inode)) {
    // Someone may have it open, so it lives on without a name until every lease has let go.
    inode.clear_fallback();
    PCACHE_TRY(tree.PutInode(inode));
    // Its last path says which keys may still use it.
    tree.txn().Put(keys::Of(keys::Table::kOrphan, inode.ino()),
                   NameIn(0, PCACHE_TRY(tree.PrefixOf(directory)) + child.name));
  } else {
    PCACHE_TRY(tree.DeleteInode(inode.ino()));
  }

  Queue queue(tree);
  PCACHE_TRY(queue.Vacate(child.entry, inode));
  PCACHE_TRY(queue.Marker(directory));
  if (!AreUsual(tree.link(), inode.traits())) PCACHE_TRY(queue.Sidecar(directory));
  return TouchDirectory(tree, directory);
}

Status ForgetName(Tree& tree, Ino directory, Child& child) {
  pb::Inode& inode = child.inode;
  tree.txn().Delete(keys::Entry(directory, child.name));
  if (IsDirectory(inode)) return DiscardDirectory(tree, inode.ino());
  EraseName(inode, directory, child.name);
  if (inode.names().empty()) return tree.DeleteInode(inode.ino());
  PCACHE_TRY(RepointToOtherName(tree, inode, child.entry.key()));
  return tree.PutInode(inode);
}

Status TouchDirectory(Tree& tree, const pb::Inode& directory) {
  // Written without being read, so that changes in one directory do not conflict.
  tree.txn().PutNumber(keys::DirectoryTime(directory.ino()), tree.now_ns());
  if (!directory.traits().has_mtime()) return {};
  pb::Inode touched = directory;
  touched.mutable_traits()->clear_mtime();
  PCACHE_TRY(tree.PutInode(touched));
  return Queue(tree).SidecarsOf(touched);
}

Status DiscardDirectory(Tree& tree, Ino directory) {
  tree.txn().Put(keys::Of(keys::Table::kPurge, directory));
  tree.txn().Delete(keys::Move(tree.link().id(), directory));
  return tree.DeleteInode(directory);
}

void Detach(Tree& tree, pb::Inode& directory) {
  directory.clear_source();
  directory.set_detached_revision(tree.txn().revision() + 1);
  tree.txn().Delete(keys::Listing(directory.ino()));
  tree.txn().Put(keys::Of(keys::Table::kDetached, directory.ino()));
}

}  // namespace pcache::master
