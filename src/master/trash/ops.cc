#include "master/trash/ops.h"

#include <sys/stat.h>

#include "base/cancel.h"
#include "base/slash_path.h"
#include "base/text.h"
#include "master/ops/names.h"
#include "master/persist/holds.h"
#include "master/persist/queue.h"
#include "master/rules/enforce.h"
#include "master/traits.h"
#include "master/transact.h"
#include "master/trash/bin.h"

namespace pcache::master {
namespace {

constexpr size_t kItemsSeenPerPage = 20'000;
constexpr size_t kMaxTrashPageBytes = kMiB;

struct Shelved {
  pb::Inode shelf;
  Child item;
};

Status CheckTrashIsWritable(const Context& context) {
  return context.link.read_only() ? Fail(Code::kReadOnly, "the link is read-only") : Status();
}

// The first whose name is not before `from`.
Result<std::optional<pb::Inode>> ShelfFrom(Tree& tree, const pb::Inode& trash,
                                           std::string_view from, Freshness freshness) {
  std::string name;
  PCACHE_TRY(tree.ForEachChild(trash, {}, freshness, [&](Child& child) -> Result<bool> {
    if (IsDirectory(child.inode) && child.name >= from) name = child.name;
    return name.empty();
  }));
  if (name.empty()) return std::nullopt;
  auto shelf = PCACHE_TRY(tree.FindAt(std::string(kTrashPrefix) + name));
  return shelf ? std::optional(std::move(shelf->inode)) : std::nullopt;
}

Result<std::optional<Shelved>> FindItem(Tree& tree, const std::string& id,
                                        std::string_view within) {
  const std::string key = std::string(kTrashPrefix) + PCACHE_TRY(PolicyKeyOf(id));
  auto item = PCACHE_TRY(tree.FindAt(key));
  if (!item || !item->inode.traits().has_trashed() ||
      !IsAtOrUnder(item->inode.traits().trashed().path(), within)) {
    return std::nullopt;
  }
  return Shelved{PCACHE_TRY(tree.LoadDirectory(item->inode.names(0).parent())), *std::move(item)};
}

pb::TrashItem DescribeItem(std::string id, const Child& child) {
  pb::TrashItem item;
  item.set_id(std::move(id));
  *item.mutable_trashed() = child.inode.traits().trashed();
  const uint32_t mode = child.inode.traits().mode();
  item.set_mode(item.trashed().directory() ? S_IFDIR | (mode & ALLPERMS) : mode);
  item.set_size(child.inode.content().size());
  item.set_expires_ns(ExpiryOf(child.name));
  return item;
}

// One shelf's worth at most. `after` is an item's id, or what a shelf's name is not before.
Result<pb::ListTrashReply> ListShelf(Tree& tree, const pb::ListTrashRequest& request) {
  const std::string_view after = request.after();
  const size_t slash = std::min(after.find('/'), after.size());
  pb::ListTrashReply reply;
  const auto shelf = PCACHE_TRY(
      ShelfFrom(tree, PCACHE_TRY(OpenTrash(tree)), after.substr(0, slash), Freshness::kFresh));
  if (!shelf) return reply;
  const std::string& name = shelf->names(0).name();
  const bool resumes = after.starts_with(name + '/');
  reply.set_next(name + '~');
  size_t seen = 0;
  size_t bytes = 0;
  const auto visit = [&](Child& child) -> Result<bool> {
    const pb::Traits& traits = child.inode.traits();
    if (traits.has_trashed() && IsAtOrUnder(traits.trashed().path(), request.path())) {
      bytes += (*reply.add_items() = DescribeItem(name + '/' + child.name, child)).ByteSizeLong();
    }
    if (++seen < kItemsSeenPerPage && bytes < kMaxTrashPageBytes) return true;
    reply.set_next(name + '/' + child.name);
    return false;
  };
  PCACHE_TRY(
      tree.ForEachChild(*shelf, resumes ? after.substr(slash + 1) : "", Freshness::kAny, visit));
  return reply;
}

// Makes the first directory on the way to `key` that is missing, or else returns the last.
Result<std::optional<pb::Inode>> ReachParent(Tree& tree, std::string_view key) {
  pb::Inode parent = PCACHE_TRY(tree.LoadDirectory(tree.link().id()));
  for (const std::string_view name : Split(ParentOfKey(key), '/')) {
    PCACHE_TRY(CheckNewName(tree, parent, name, /*for_directory=*/true));
    auto next = PCACHE_TRY(tree.FindAt(PCACHE_TRY(tree.PrefixOf(parent)).append(name)));
    if (!next) {
      // Its owner and mode are not known, so it takes those of the directory that it is in.
      pb::Traits traits = UsualTraits(tree.link(), S_IFDIR);
      traits.set_mode(parent.traits().mode());
      traits.set_uid(parent.traits().uid());
      traits.set_gid(parent.traits().gid());
      Child made{.name = std::string(name), .inode = NewInode(tree, parent, traits)};
      PCACHE_TRY(AddDirectory(tree, parent, made));
      return std::nullopt;
    }
    if (!IsDirectory(next->inode))
      return Fail(Code::kNotDirectory, "'{}' is not a directory", name);
    parent = std::move(next->inode);
  }
  return parent;
}

Status PutBack(Tree& tree, Shelved& found, const pb::Inode& parent, const std::string& name,
               bool replace) {
  Child& item = found.item;
  const pb::Trashed trashed = item.inode.traits().trashed();
  PCACHE_TRY(CheckNewName(tree, parent, name, trashed.directory()));
  if (auto taken = PCACHE_TRY(tree.Find(parent, name, Freshness::kFresh))) {
    if (trashed.directory() && IsDirectory(taken->inode))
      return RemoveName(tree, found.shelf, item);
    if (!replace || IsDirectory(taken->inode)) return Fail(Code::kExists, "it exists");
    if (tree.link().trash_ns() <= 0 ||
        !PCACHE_TRY(IsWorthKeeping(tree, PCACHE_TRY(tree.PrefixOf(parent)) + name))) {
      return Fail(Code::kNotPermitted,
                  "the trash would not keep what is there, so replacing it would destroy it; "
                  "restore with --to");
    }
    PCACHE_TRY(RemoveToTrash(tree, parent, *taken, /*overwritten=*/true));
  }
  pb::Traits traits = item.inode.traits();
  traits.clear_trashed();
  if (trashed.directory()) {
    PCACHE_TRY(RemoveName(tree, found.shelf, item));
    traits.set_mode(S_IFDIR | (traits.mode() & ALLPERMS));
    Child made{.name = name, .inode = NewInode(tree, parent, traits)};
    *made.inode.mutable_traits() = traits;
    return AddDirectory(tree, parent, made);
  }
  PCACHE_TRY(MoveOut(tree, found.shelf, item));
  item.name = name;
  *item.inode.mutable_traits() = traits;
  item.inode.set_mtime_ns(trashed.mtime_ns());
  return AddName(tree, parent, item);
}

// Says whether it is done, rather than one directory nearer.
Result<bool> RestoreStep(Tree& tree, const pb::RestoreRequest& request, const std::string& key) {
  auto found =
      PCACHE_TRY(FindItem(tree, request.id(), request.within().empty() ? "/" : request.within()));
  if (!found) return Fail(Code::kNotFound, "it is no longer in the trash");
  const auto parent = PCACHE_TRY(ReachParent(tree, key));
  if (parent) {
    PCACHE_TRY(
        PutBack(tree, *found, *parent, key.substr(ParentOfKey(key).size()), request.replace()));
  }
  PCACHE_TRY(EnforceRules(tree));
  return parent.has_value();
}

// Says whether there may be more to do.
Result<bool> ExpireSome(Tree& tree) {
  if (tree.link().trash_ns() <= 0 && !PCACHE_TRY(tree.FindRow(tree.link().id(), kOwnDirectory))) {
    return false;
  }
  const pb::Inode trash = PCACHE_TRY(OpenTrash(tree));
  // Only records that have been committed can be listed.
  if (tree.txn().has_writes()) return true;
  for (std::string from;;) {
    const auto shelf = PCACHE_TRY(ShelfFrom(tree, trash, from, Freshness::kAny));
    if (!shelf) return false;
    const std::string& name = shelf->names(0).name();
    bool empty = true;
    PCACHE_TRY(tree.ForEachChild(*shelf, {}, Freshness::kAny, [&](Child& child) -> Result<bool> {
      empty = false;
      if (ExpiryOf(child.name) > tree.now_ns() || IsDirectory(child.inode)) return false;
      // The walk depends on no row, so read this one again.
      auto item = PCACHE_TRY(tree.Find(*shelf, child.name, Freshness::kAny));
      if (item) PCACHE_TRY(RemoveName(tree, *shelf, *item));
      return !tree.txn().half_full();
    }));
    const bool over = ExpiryOf(name) <= tree.now_ns();
    if (empty && over) {
      auto row = PCACHE_TRY(tree.FindRow(trash.ino(), name));
      if (row) PCACHE_TRY(RemoveName(tree, trash, *row));
    }
    if (tree.txn().has_writes() || !over) return tree.txn().has_writes();
    from = name + '~';
  }
}

}  // namespace

Result<pb::ListTrashReply> ListTrash(Context& context, const pb::ListTrashRequest& request) {
  PCACHE_TRY(Compute<pb::Inode>(context, OpenTrash));
  return Compute<pb::ListTrashReply>(context, [&](Tree& tree) { return ListShelf(tree, request); });
}

Result<pb::Empty> Restore(Context& context, const pb::RestoreRequest& request) {
  PCACHE_TRY(CheckTrashIsWritable(context));
  const std::string key = PCACHE_TRY(PolicyKeyOf(request.path()));
  while (!PCACHE_TRY(
      Compute<bool>(context, [&](Tree& tree) { return RestoreStep(tree, request, key); }))) {
  }
  return pb::Empty();
}

Result<pb::Empty> EmptyTrash(Context& context, const pb::EmptyTrashRequest& request) {
  PCACHE_TRY(CheckTrashIsWritable(context));
  for (int done = 0; done < request.ids_size();) {
    done = PCACHE_TRY(Compute<int>(context, [&](Tree& tree) -> Result<int> {
      int next = done;
      for (; next < request.ids_size() && !tree.txn().half_full(); ++next) {
        if (auto found = PCACHE_TRY(FindItem(tree, request.ids(next), request.path()))) {
          PCACHE_TRY(RemoveName(tree, found->shelf, found->item));
        }
      }
      return next;
    }));
  }
  return pb::Empty();
}

Status ExpireTrash(Context& context) {
  while (!context.link.read_only() && !Cancelled() &&
         PCACHE_TRY(Compute<bool>(context, ExpireSome))) {
  }
  return {};
}

}  // namespace pcache::master
