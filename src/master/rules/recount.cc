#include "master/rules/recount.h"

#include <algorithm>
#include <vector>

#include "base/cancel.h"
#include "master/keys.h"
#include "master/listing/lister.h"
#include "master/rules/enforce.h"
#include "master/traits.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

pb::NodeRef RefOfChild(const Child& child) {
  pb::NodeRef ref;
  ref.set_ino(child.inode.ino());
  ref.set_parent(child.inode.names(0).parent());
  ref.set_name(child.name);
  return ref;
}

Result<std::vector<pb::NodeRef>> TopOf(Tree& tree, const pb::Rule& rule) {
  const auto top = PCACHE_TRY(tree.FindAt(rule.path()));
  if (!top || !IsDirectory(top->inode)) return {};
  return std::vector{RefOfChild(*top)};
}

// Adds one directory's entries to `usage`, and returns those that are directories.
Result<std::vector<pb::NodeRef>> CountDirectory(Tree& tree, const pb::NodeRef& ref,
                                                pb::Usage& usage) {
  if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
  std::vector<pb::NodeRef> below;
  const pb::Inode directory = PCACHE_TRY(tree.LoadDirectory(ref));
  PCACHE_TRY(tree.ForEachChild(directory, {}, Freshness::kAny, [&](Child& child) -> Result<bool> {
    AddUsage(usage, SizeOf(child.inode), 1);
    if (IsDirectory(child.inode)) below.push_back(RefOfChild(child));
    if (child.folded && IsDirectory(child.inode)) tree.context().lister->Prefetch(child);
    return true;
  }));
  return below;
}

// A directory at a time, since each that lacks a listing would send the count back to its start.
Status ListTree(Context& context, const pb::Rule& rule) {
  using Refs = std::vector<pb::NodeRef>;
  Refs left = PCACHE_TRY(Compute<Refs>(context, [&](Tree& tree) { return TopOf(tree, rule); }));
  while (!left.empty()) {
    const pb::NodeRef ref = std::move(left.back());
    left.pop_back();
    pb::Usage unused;
    const auto below =
        Compute<Refs>(context, [&](Tree& tree) { return CountDirectory(tree, ref, unused); });
    if (Is(below, Code::kStale)) continue;
    std::ranges::copy(PCACHE_TRY(below), std::back_inserter(left));
  }
  return {};
}

// In one snapshot, so that it holds whatever is charged later.
Result<pb::Usage> FindCorrection(Tree& tree, const pb::Rule& rule) {
  pb::Usage correction =
      PCACHE_TRY(tree.txn().Get<pb::Usage>(CorrectionKey(rule))).value_or(pb::Usage());
  const pb::Usage believed = PCACHE_TRY(UsageOf(tree.txn(), rule));
  AddUsage(correction, -believed.bytes(), -believed.files());
  for (auto left = PCACHE_TRY(TopOf(tree, rule)); !left.empty();) {
    const pb::NodeRef ref = std::move(left.back());
    left.pop_back();
    std::ranges::copy(PCACHE_TRY(CountDirectory(tree, ref, correction)), std::back_inserter(left));
  }
  return correction;
}

Status DropUsageOfRemoved(Tree& tree) {
  const pb::Policy policy = PCACHE_TRY(PolicyOf(tree));
  return tree.txn().ForEach(
      keys::Of(keys::Table::kUsage), [&](const store::Record& record) -> Result<bool> {
        if (std::ranges::count(policy.rules(), keys::IdOf(record.key), &pb::Rule::tally) == 0) {
          tree.txn().Delete(record.key);
        }
        return !tree.txn().half_full();
      });
}

}  // namespace

Status Recount(Context& context, const pb::Rule& rule) {
  PCACHE_TRY(ListTree(context, rule));
  const auto correction = PCACHE_TRY(
      Compute<pb::Usage>(context, [&](Tree& tree) { return FindCorrection(tree, rule); }));
  PCACHE_TRY(Transact(context, [&](Tree& tree) -> Status {
    const auto known = PCACHE_TRY(tree.txn().Get<pb::Usage>(CorrectionKey(rule)));
    if (!known || known->SerializeAsString() != correction.SerializeAsString()) {
      tree.txn().Put(CorrectionKey(rule), correction);
    }
    return {};
  }));
  return {};
}

Status RecountAll(Context& context) {
  PCACHE_TRY(Transact(context, DropUsageOfRemoved));
  const auto policy = PCACHE_TRY(Compute<pb::Policy>(context, PolicyOf));
  Status outcome;
  for (const pb::Rule& rule : policy.rules()) {
    if (!HasQuota(rule)) continue;
    if (Status counted = Recount(context, rule); outcome) outcome = std::move(counted);
  }
  return outcome;
}

}  // namespace pcache::master
