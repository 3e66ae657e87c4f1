#include "master/housekeeping.h"

#include "base/cancel.h"
#include "master/keys.h"
#include "master/listing/drop.h"
#include "master/listing/lister.h"
#include "master/listing/retire.h"
#include "master/ops/names.h"
#include "master/persist/moves.h"
#include "master/persist/queue.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

constexpr int64_t kMinIdleBeforeFoldNs = Duration(10s).count();
constexpr int kRowsSampledBeforeFold = 1000;
constexpr int kFoldsPerPass = 16;

Status ForEachNote(Context& context, keys::Table table,
                   const std::function<Status(const store::Record&)>& handle) {
  Transaction txn = PCACHE_TRY(Transaction::Begin(context.store));
  return txn.ForEach(keys::Of(table), [&](const store::Record& note) -> Result<bool> {
    // A directory whose ancestor was deleted outside is about to be purged.
    if (Status handled = handle(note); !Is(handled, Code::kStale)) PCACHE_TRY(std::move(handled));
    return !Cancelled();
  });
}

// Says whether any rows were left.
Result<bool> PurgeSomeRows(Tree& tree, Ino directory) {
  bool found = false;
  PCACHE_TRY(
      tree.txn().ForEach(keys::Entry(directory, {}), [&](const store::Record& row) -> Result<bool> {
        found = true;
        // Only a directory that was deleted outside still has children.
        if (auto child = PCACHE_TRY(tree.FindRow(directory, keys::RestOf(row.key)))) {
          PCACHE_TRY(ForgetName(tree, directory, *child));
        }
        tree.txn().Delete(row.key);
        return !tree.txn().half_full();
      }));
  return found;
}

Status Purge(Context& context, Ino directory) {
  using keys::Table;
  while (PCACHE_TRY(
      Compute<bool>(context, [&](Tree& tree) { return PurgeSomeRows(tree, directory); }))) {
  }
  PCACHE_TRY(DeleteAll(context.store, keys::Of(Table::kPage, directory)));
  PCACHE_TRY(Transact(context, [directory](Tree& tree) {
    for (const Table table : {Table::kListing, Table::kListedTime, Table::kDirectoryTime,
                              Table::kDetached, Table::kFoldable, Table::kPurge}) {
      tree.txn().Delete(keys::Of(table, directory));
    }
    return Status();
  }));
  return {};
}

// Returns the directory if listing it again would retire a row. Keeps its note while one may later.
Result<std::optional<pb::Inode>> ConsiderFold(Tree& tree, Ino ino) {
  const std::string note = keys::Of(keys::Table::kFoldable, ino);
  const int64_t changed_ns = PCACHE_TRY(tree.txn().GetNumber(note, Transaction::Depend::kYes));
  // A writer who finds a fresh note leaves it as it is, and counts on it to stay.
  if (tree.now_ns() - changed_ns < kMinIdleBeforeFoldNs) return std::nullopt;
  tree.txn().ForbidWrites(keys::Entry(ino, {}));
  tree.txn().Delete(note);
  auto directory = PCACHE_TRY(tree.GetInode(ino));
  if (!directory) return std::nullopt;
  const bool settled = PCACHE_TRY(IsDirectorySettled(tree, *directory));
  DirectoryCursor rows(tree.txn(), tree.context().pages, ino, std::nullopt);
  for (int sampled = 0; sampled < kRowsSampledBeforeFold; ++sampled) {
    const auto item = PCACHE_TRY(rows.Next());
    if (!item) break;
    const auto inode = PCACHE_TRY(tree.GetInode(item->row.value().ino(), Transaction::Depend::kNo));
    if (inode && (IsDirectory(*inode) || inode->names_size() > 1)) continue;
    tree.txn().PutNumber(note, tree.now_ns());
    if (settled && PCACHE_TRY(IsSettled(tree, directory->source() + item->name))) return directory;
  }
  return std::nullopt;
}

Status FoldIdleDirectories(Context& context) {
  const int64_t idle_ns = std::max(context.link.refresh_ns(), kMinIdleBeforeFoldNs);
  int folds = 0;
  return ForEachNote(context, keys::Table::kFoldable, [&](const store::Record& note) -> Status {
    const int64_t changed_ns = PCACHE_TRY(Parse<pb::Number>(note.key, note.value)).value();
    if (folds >= kFoldsPerPass || context.clock.NowNs() - changed_ns < idle_ns) return {};
    const auto directory = PCACHE_TRY(Compute<std::optional<pb::Inode>>(
        context, [&](Tree& tree) { return ConsiderFold(tree, keys::IdOf(note.key)); }));
    if (directory) {
      ++folds;
      context.lister->StartListing(*directory);
    }
    return {};
  });
}

}  // namespace

Status KeepHouse(Context& context) {
  PCACHE_TRY(DropColdListings(context));
  PCACHE_TRY(ForEachNote(context, keys::Table::kPurge, [&](const store::Record& note) {
    return Purge(context, keys::IdOf(note.key));
  }));
  PCACHE_TRY(ForEachNote(context, keys::Table::kDetached, [&](const store::Record& note) {
    return TryAttach(context, keys::IdOf(note.key));
  }));
  return FoldIdleDirectories(context);
}

}  // namespace pcache::master
