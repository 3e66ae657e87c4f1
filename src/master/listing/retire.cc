#include "master/listing/retire.h"

#include "master/keys.h"
#include "master/listing/survey.h"
#include "master/ops/names.h"
#include "master/persist/queue.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

constexpr size_t kRowsPerRetirement = 16;

struct Retiree {
  std::string name;
  pb::Entry row;
  bool vanished = false;  // A directory that the origin no longer has.
};

class Retirement {
 public:
  Retirement(Tree& before, const pb::Inode& directory, uint64_t generation)
      : before_(before), directory_(directory), generation_(generation) {}

  Status Run();

 private:
  Result<bool> HasVanished(const std::string& name);
  Result<std::optional<pb::Listing>> OurListing(Tree& tree);
  Status Flush();
  Status Retire(Tree& tree, const pb::Listing& listing, const Retiree& retiree);
  Status Update(Tree& tree, Child& directory, const std::optional<Listed>& listed, bool vanished);
  Result<bool> Changed(Tree& tree, const std::string& key) const {
    return PCACHE_TRY(tree.txn().RevisionOf(key)) > before_.txn().revision();
  }

  Tree& before_;
  const pb::Inode& directory_;
  const uint64_t generation_;
  std::vector<Retiree> batch_;
};

Status Retirement::Run() {
  if (!PCACHE_TRY(IsDirectorySettled(before_, directory_))) return {};
  DirectoryCursor rows(before_.txn(), before_.context().pages, directory_.ino(), std::nullopt);
  while (auto item = PCACHE_TRY(rows.Next())) {
    Retiree retiree{item->name, item->row.value()};
    const bool settled = PCACHE_TRY(IsSettled(before_, directory_.source() + item->name));
    if (IsMarkerKey(retiree.row.key())) {
      retiree.vanished = settled && PCACHE_TRY(HasVanished(item->name));
    } else if (!settled) {
      continue;
    }
    batch_.push_back(std::move(retiree));
    if (batch_.size() == kRowsPerRetirement) PCACHE_TRY(Flush());
  }
  return Flush();
}

Result<bool> Retirement::HasVanished(const std::string& name) {
  Context& context = before_.context();
  const bool missing = PCACHE_TRY(Compute<bool>(context, [&](Tree& tree) -> Result<bool> {
    const auto listing = PCACHE_TRY(OurListing(tree));
    if (!listing) return false;
    const auto listed =
        PCACHE_TRY(FindListed(tree.txn(), context.pages, directory_.ino(), *listing, name));
    return !listed || listed->type != S_IFDIR;
  }));
  if (!missing) return false;
  // The survey may have fallen between the delete of its last file and the upload of a new one.
  const auto found = PCACHE_TRY(Probe(context, directory_, name));
  return !found || found->type != S_IFDIR;
}

Result<std::optional<pb::Listing>> Retirement::OurListing(Tree& tree) {
  auto listing = PCACHE_TRY(tree.txn().Get<pb::Listing>(keys::Listing(directory_.ino())));
  if (!listing || listing->generation() != generation_) return std::nullopt;
  PCACHE_TRY(tree.txn().Has(keys::PathEpoch(tree.link().id())));
  if (PCACHE_TRY(HasMoves(tree))) return std::nullopt;
  return listing;
}

Status Retirement::Flush() {
  for (size_t done = 0; done < batch_.size();) {
    done = PCACHE_TRY(Compute<size_t>(before_.context(), [&](Tree& tree) -> Result<size_t> {
      const auto listing = PCACHE_TRY(OurListing(tree));
      if (!listing) return batch_.size();
      size_t next = done;
      while (next < batch_.size() && !tree.txn().half_full()) {
        PCACHE_TRY(Retire(tree, *listing, batch_[next++]));
      }
      return next;
    }));
  }
  batch_.clear();
  return {};
}

Status Retirement::Retire(Tree& tree, const pb::Listing& listing, const Retiree& retiree) {
  const std::string row_key = keys::Entry(directory_.ino(), retiree.name);
  if (PCACHE_TRY(Changed(tree, row_key))) return {};
  auto child = PCACHE_TRY(tree.FindRow(directory_.ino(), retiree.name));
  if (!child) {
    tree.txn().Delete(row_key);
    return {};
  }
  const pb::Inode& inode = child->inode;
  if (PCACHE_TRY(Changed(tree, keys::Inode(inode.ino())))) return {};
  if (!IsDirectory(inode) && inode.names_size() == 1) {
    tree.txn().Delete(row_key);
    return tree.DeleteInode(inode.ino());
  }

  const auto listed = PCACHE_TRY(
      FindListed(tree.txn(), tree.context().pages, directory_.ino(), listing, retiree.name));
  if (IsDirectory(inode)) return Update(tree, *child, listed, retiree.vanished);
  // A listing cannot say that two names are one file, so hard links stay rows while they hold.
  if (listed && listed->version == retiree.row.version() &&
      listed->type == (inode.traits().mode() & S_IFMT)) {
    return {};
  }
  return ForgetName(tree, directory_.ino(), *child);
}

// A directory keeps its records for as long as it exists, since its own listing hangs from them.
Status Retirement::Update(Tree& tree, Child& directory, const std::optional<Listed>& listed,
                          bool vanished) {
  if (vanished) {
    const std::string key = directory_.source() + directory.name;
    if (!PCACHE_TRY(IsSettled(tree, key))) return {};
    tree.txn().ForbidWrites(keys::Pending(tree.link().id(), key + '/'));
    tree.txn().Put(keys::PathEpoch(tree.link().id()));
    return ForgetName(tree, directory_.ino(), directory);
  }
  if (!listed || listed->type != S_IFDIR) return {};
  const pb::Traits traits = PCACHE_TRY(Unfold(tree.link(), directory_, *listed)).traits();
  if (traits.SerializeAsString() == directory.inode.traits().SerializeAsString()) return {};
  *directory.inode.mutable_traits() = traits;
  return tree.PutInode(directory.inode);
}

}  // namespace

Result<bool> IsDirectorySettled(Tree& tree, const pb::Inode& directory) {
  return directory.has_source() && !PCACHE_TRY(HasMoves(tree)) &&
         !PCACHE_TRY(GetPending(tree, SidecarKey(directory.source()), Transaction::Depend::kNo));
}

Status RetireRows(Tree& before, const pb::Inode& directory, uint64_t generation) {
  return Retirement(before, directory, generation).Run();
}

}  // namespace pcache::master
