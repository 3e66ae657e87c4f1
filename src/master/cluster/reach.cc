#include "master/cluster/reach.h"

#include <algorithm>

#include "base/slash_path.h"
#include "master/keys.h"

namespace pcache::master {

Reach::Place Reach::PlaceOfPath(std::string_view path) const {
  if (IsAtOrUnder(path, path_)) return Place::kInside;
  return IsAtOrUnder(path_, path) ? Place::kAbove : Place::kOutside;
}

Result<Reach::Place> Reach::PlaceOf(Ino directory, std::string_view name) {
  const auto inode = PCACHE_TRY(tree_.GetInode(directory));
  if (!inode || !IsDirectory(*inode) || !CheckName(name)) return Place::kOutside;
  const Result<std::string> prefix = tree_.PrefixOf(*inode);
  if (Is(prefix, Code::kStale)) return Place::kOutside;
  return PlaceOfPath(PathOfKey(PCACHE_TRY(Result<std::string>(prefix)).append(name)));
}

Result<Reach::Place> Reach::PlaceOf(const pb::NodeRef& ref) {
  const auto inode = PCACHE_TRY(tree_.GetInode(ref.ino()));
  if (!inode) {
    // The operation would look for it under that name, so see that it is there now. Else it could
    // be some other folded file, which gains a record before the operation runs.
    const Place place = PCACHE_TRY(PlaceOf(ref.parent(), ref.name()));
    if (place == Place::kOutside) return place;
    const Result<Child> child = tree_.Load(ref, Freshness::kAny);
    if (Is(child, Code::kStale)) return Place::kOutside;
    if (!child) return std::unexpected(child.error());
    return place == Place::kAbove && !IsDirectory(child->inode) ? Place::kOutside : place;
  }
  if (IsRoot(*inode)) return PlaceOfPath("/");
  if (inode->names().empty()) {
    const auto last =
        PCACHE_TRY(tree_.txn().Get<pb::Name>(keys::Of(keys::Table::kOrphan, ref.ino())));
    return last && PlaceOfPath(PathOfKey(last->name())) == Place::kInside ? Place::kInside
                                                                          : Place::kOutside;
  }
  Place best = Place::kOutside;
  for (const pb::Name& name : inode->names()) {
    best = std::max(best, PCACHE_TRY(PlaceOf(name.parent(), name.name())));
  }
  return best == Place::kAbove && !IsDirectory(*inode) ? Place::kOutside : best;
}

Result<std::string> Reach::NextName(Ino directory) {
  const std::string here =
      PathOfKey(PCACHE_TRY(tree_.PrefixOf(PCACHE_TRY(tree_.LoadDirectory(directory)))));
  if (PlaceOfPath(here) != Place::kAbove) return Fail(Code::kStale, "the directory has moved");
  return std::string(Split(PathBelow(path_, here), '/').front());
}

Result<pb::NodeRef> Reach::Top() {
  pb::NodeRef ref;
  ref.set_ino(tree_.link().id());
  for (const std::string_view name : Split(path_, '/')) {
    const auto child =
        PCACHE_TRY(tree_.Find(PCACHE_TRY(tree_.LoadDirectory(ref)), name, Freshness::kAny));
    if (!child) return Fail(Code::kNotFound, "this key's directory does not exist");
    ref.set_parent(ref.ino());
    ref.set_ino(child->inode.ino());
    ref.set_name(std::string(name));
  }
  return ref;
}

}  // namespace pcache::master
