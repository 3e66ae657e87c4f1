#include "master/persist/late_work.h"

#include "master/persist/queue.h"

namespace pcache::master {
namespace {

pb::NodeRef RefOfDirectory(const Child& directory) {
  pb::NodeRef ref;
  ref.set_ino(directory.inode.ino());
  ref.set_parent(directory.inode.names(0).parent());
  ref.set_name(directory.name);
  return ref;
}

// Unlike Tree::FindRowAt, this finds what is only in a listing.
Result<std::optional<Child>> FindByPath(Tree& tree, std::string_view key) {
  std::optional<Child> found = Child{.inode = PCACHE_TRY(tree.LoadDirectory(tree.link().id()))};
  for (const std::string_view name : Split(key, '/')) {
    if (!found || !IsDirectory(found->inode)) return std::nullopt;
    const pb::Inode directory = PCACHE_TRY(tree.LoadDirectory(RefOfDirectory(*found)));
    found = PCACHE_TRY(tree.Find(directory, name, Freshness::kAny));
  }
  return found;
}

}  // namespace

// A key that is queued again is brought into line with the namespace, whatever landed on it.
Status UndoLateWork(Tree& tree, const pb::FinishWorkRequest& request) {
  const std::string& key = request.key();
  if (IsMarkerKey(key) || IsSidecarKey(key)) {
    // One that has been folded has no row, and would be taken for removed.
    const auto directory = PCACHE_TRY(FindByPath(tree, ParentOfKey(key)));
    if (directory && IsDirectory(directory->inode))
      PCACHE_TRY(tree.LoadDirectory(RefOfDirectory(*directory)));
    return Queue(tree).Remove(key);
  }
  // A file's upload has a precondition, which holds again only once the name has been removed.
  if (request.version().empty() || PCACHE_TRY(GetPending(tree, key)) ||
      PCACHE_TRY(HasMoves(tree)) || PCACHE_TRY(FindByPath(tree, key))) {
    return {};
  }
  return Queue(tree).Remove(key, request.version());
}

}  // namespace pcache::master
