#include "master/trash/bin.h"

#include <sys/stat.h>

#include <charconv>

#include "base/checkpoint_names.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/upload_names.h"
#include "master/keys.h"
#include "master/ops/names.h"
#include "master/persist/holds.h"
#include "master/persist/queue.h"
#include "master/traits.h"
#include "rpc/content.h"

namespace pcache::master {
namespace {

// A shelf's sidecar has all its items' paths and is written again as they come, so it must not grow
// for long; and each shelf costs a few records.
constexpr int64_t kShelfSpanNs = Duration(10min).count();
// Each is one more write in the transaction, and a rename has writes of its own for as many again.
constexpr size_t kBlobsSharedByRemoval = 16;
constexpr size_t kBlobsSharedByTruncation = 80;

Result<pb::Inode> AddOwnDirectory(Tree& tree, const pb::Inode& parent, std::string_view name,
                                  std::optional<std::string_view> source) {
  if (auto row = PCACHE_TRY(tree.FindRow(parent.ino(), name))) return std::move(row->inode);
  pb::Inode directory = NewInode(tree, parent, UsualTraits(tree.link(), S_IFDIR));
  *directory.mutable_traits() = UsualTraits(tree.link(), S_IFDIR);
  *directory.add_names() = NameIn(parent.ino(), name);
  if (source) directory.set_source(std::string(*source));
  pb::Entry row;
  row.set_ino(directory.ino());
  tree.txn().Put(keys::Entry(parent.ino(), name), row);
  PCACHE_TRY(tree.PutInode(directory));
  return directory;
}

// Its name is this store's alone, so deleting never has to ask the origin whether it exists.
Result<pb::Inode> ShelfFor(Tree& tree, int64_t expires_ns) {
  const pb::Inode trash = PCACHE_TRY(OpenTrash(tree));
  const int64_t end_ns = ((expires_ns / kShelfSpanNs) + 1) * kShelfSpanNs;
  Child shelf{.name = fmt::format("{:016x}-{:08x}", end_ns, static_cast<uint32_t>(trash.ino()))};
  if (auto row = PCACHE_TRY(tree.FindRow(trash.ino(), shelf.name))) return std::move(row->inode);
  shelf.inode = NewInode(tree, trash, UsualTraits(tree.link(), S_IFDIR));
  *shelf.inode.mutable_traits() = trash.traits();
  PCACHE_TRY(AddDirectory(tree, trash, shelf));
  return std::move(shelf.inode);
}

// A new node with the same bytes, so that whoever has the old one open sees it go as usual. With
// more than `max_blobs` of them not yet persisted, it has the version that the origin has.
pb::Inode TwinOf(const Tree& tree, const pb::Inode& node, size_t max_blobs) {
  pb::Inode twin = NewInode(tree, node, node.traits());
  *twin.mutable_traits() = node.traits();
  twin.set_mtime_ns(node.mtime_ns());
  twin.set_unsynced(node.unsynced());
  twin.set_never_synced(node.never_synced());
  if (!IsFile(node)) return twin;
  const bool shareable = rpc::DirtyBlobs(node.content()).size() <= max_blobs;
  *twin.mutable_content() = shareable ? node.content() : rpc::WholeObject(node.content().base());
  return twin;
}

Status Shelve(Tree& tree, const std::string& key, pb::Inode node, bool overwritten) {
  pb::Traits& traits = *node.mutable_traits();
  pb::Trashed& trashed = *traits.mutable_trashed();
  trashed.set_path(PathOfKey(key));
  trashed.set_deleted_ns(tree.now_ns());
  trashed.set_mtime_ns(node.mtime_ns());
  trashed.set_overwritten(overwritten);
  if (IsDirectory(node)) {
    trashed.set_directory(true);
    traits.set_mode(S_IFIFO | (traits.mode() & ALLPERMS));
  }
  const int64_t expires_ns =
      tree.now_ns() + std::min(tree.link().trash_ns(), (INT64_MAX - tree.now_ns()) / 2);
  Child item{.name = fmt::format("{:016x}-{:08x}", expires_ns, static_cast<uint32_t>(Random64())),
             .inode = std::move(node)};
  return AddName(tree, PCACHE_TRY(ShelfFor(tree, expires_ns)), item);
}

}  // namespace

Result<pb::Inode> OpenTrash(Tree& tree) {
  const pb::Inode root = PCACHE_TRY(tree.LoadDirectory(tree.link().id()));
  // With no source, it shows none of PCache's other objects.
  const pb::Inode own = PCACHE_TRY(AddOwnDirectory(tree, root, kOwnDirectory, std::nullopt));
  return AddOwnDirectory(tree, own, "trash", kTrashPrefix);
}

int64_t ExpiryOf(std::string_view name) {
  int64_t expires_ns = INT64_MAX;
  std::from_chars(name.begin(), name.end(), expires_ns, 16);
  return expires_ns;
}

Result<bool> IsWorthKeeping(Tree& tree, const std::string& key) {
  if (IsOwnKey(key) || PCACHE_TRY(HoldingOf(tree, key)) == Holding::kAlways) return false;
  const auto pending = PCACHE_TRY(GetPending(tree, key));
  return !pending || (pending->hold() == pb::Pending::NONE && !pending->missing());
}

Status RemoveToTrash(Tree& tree, const pb::Inode& directory, Child& child, bool overwritten) {
  const bool scaffolding =
      IsDirectory(child.inode) && (IsStagingName(child.name) || IsUploadName(child.name));
  if (tree.link().trash_ns() <= 0 || scaffolding) return RemoveName(tree, directory, child);
  const std::string key = PCACHE_TRY(tree.PrefixOf(directory)) + child.name;
  const bool kept = PCACHE_TRY(IsWorthKeeping(tree, key));
  PCACHE_TRY(RemoveName(tree, directory, child));
  const pb::Inode& node = child.inode;
  if (!kept) {
    // The origin's own version is deleted all the same.
    if (IsOwnKey(key) || node.content().base().key().empty()) return {};
    return Shelve(tree, key, TwinOf(tree, node, 0), overwritten);
  }
  if (rpc::DirtyBlobs(node.content()).size() <= kBlobsSharedByRemoval || !node.names().empty()) {
    return Shelve(tree, key, TwinOf(tree, node, kBlobsSharedByRemoval), overwritten);
  }
  tree.txn().Delete(keys::Of(keys::Table::kOrphan, node.ino()));
  return Shelve(tree, key, node, overwritten);
}

Status CopyToTrash(Tree& tree, const pb::Inode& file) {
  if (tree.link().trash_ns() <= 0 || file.names().empty()) return {};
  pb::Inode twin = TwinOf(tree, file, kBlobsSharedByTruncation);
  const std::string key = PCACHE_TRY(tree.KeyOf(file.names(0)));
  if (rpc::DirtyBlobs(file.content()).size() > kBlobsSharedByTruncation) {
    LogWarning(
        "{} had too many pieces not yet persisted, so the trash has only what the origin had",
        PathOfKey(key));
  }
  if (twin.content().size() == 0 || !PCACHE_TRY(IsWorthKeeping(tree, key))) return {};
  return Shelve(tree, key, std::move(twin), /*overwritten=*/true);
}

}  // namespace pcache::master
