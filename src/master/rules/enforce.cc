#include "master/rules/enforce.h"

#include <algorithm>

#include "base/hash.h"
#include "base/size_text.h"
#include "base/slash_path.h"
#include "master/keys.h"
#include "master/traits.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

constexpr uint64_t kUsageShards = 32;

bool Governs(const pb::Rule& rule, std::string_view path) {
  return rule.dataset().empty() && IsAtOrUnder(path, PathOfKey(rule.path()));
}

// A directory does not count against its own quota.
bool Counts(const pb::Rule& rule, std::string_view path) {
  return HasQuota(rule) && Governs(rule, path) && path != PathOfKey(rule.path());
}

std::string ShownPath(const Tree& tree, const pb::Rule& rule) {
  return ChildPath(tree.link().path().empty() ? "/" : tree.link().path(), rule.path());
}

std::unexpected<Error> RefuseAsReadOnly(const Tree& tree, const pb::Rule& rule) {
  return Fail(Code::kReadOnly, "{} is read-only; see 'pcache policy ls'", ShownPath(tree, rule));
}

uint64_t NotNegative(int64_t count) { return static_cast<uint64_t>(std::max<int64_t>(count, 0)); }

Status CheckRoom(Tree& tree, const pb::Rule& rule, const pb::Usage& wanted) {
  const bool needs_bytes = wanted.bytes() > 0 && rule.max_bytes() != 0;
  const bool needs_files = wanted.files() > 0 && rule.max_files() != 0;
  if (!needs_bytes && !needs_files) return {};
  const pb::Usage used = PCACHE_TRY(UsageOf(tree.txn(), rule));
  if (needs_bytes && NotNegative(used.bytes() + wanted.bytes()) > rule.max_bytes()) {
    return Fail(Code::kQuota, "{} has a quota of {}; see 'pcache quota ls'", ShownPath(tree, rule),
                FormatSize(rule.max_bytes()));
  }
  if (needs_files && NotNegative(used.files() + wanted.files()) > rule.max_files()) {
    return Fail(Code::kQuota, "{} has a quota of {} files; see 'pcache quota ls'",
                ShownPath(tree, rule), rule.max_files());
  }
  return {};
}

Status Charge(Transaction& txn, const pb::Rule& rule, const pb::Usage& change) {
  if (change.bytes() == 0 && change.files() == 0) return {};
  const std::string key =
      keys::Of(keys::Table::kUsage, rule.tally(), BigEndian(1 + (Random64() % kUsageShards)));
  pb::Usage shard = PCACHE_TRY(txn.Get<pb::Usage>(key)).value_or(pb::Usage());
  AddUsage(shard, change.bytes(), change.files());
  txn.Put(key, shard);
  return {};
}

// Whether `max` leaves less room than the limit found so far.
bool IsTighter(uint64_t max, uint64_t used, uint64_t known_max, uint64_t known_used) {
  const auto room = [](uint64_t limit, uint64_t taken) { return limit - std::min(limit, taken); };
  return max != 0 && (known_max == 0 || room(max, used) < room(known_max, known_used));
}

void Tighten(pb::Limits& limits, const pb::Rule& rule, const pb::Usage& usage) {
  const uint64_t bytes = NotNegative(usage.bytes());
  const uint64_t files = NotNegative(usage.files());
  if (IsTighter(rule.max_bytes(), bytes, limits.max_bytes(), limits.used_bytes())) {
    limits.set_max_bytes(rule.max_bytes());
    limits.set_used_bytes(bytes);
  }
  if (IsTighter(rule.max_files(), files, limits.max_files(), limits.used_files())) {
    limits.set_max_files(rule.max_files());
    limits.set_used_files(files);
  }
}

bool BindsWriters(const pb::Rule& rule) { return rule.read_only() || HasQuota(rule); }

}  // namespace

Result<pb::Policy> PolicyOf(Tree& tree) {
  return PCACHE_TRY(tree.txn().Get<pb::Policy>(keys::Policy(tree.link().id())))
      .value_or(pb::Policy());
}

Result<bool> HasRulesForWriters(Tree& tree) {
  return std::ranges::any_of(PCACHE_TRY(PolicyOf(tree)).rules(), BindsWriters);
}

Status EnforceRules(Tree& tree) {
  if (tree.impacts().empty()) return {};
  const pb::Policy policy = PCACHE_TRY(PolicyOf(tree));
  if (std::ranges::none_of(policy.rules(), BindsWriters)) return {};
  std::vector<std::pair<std::string, const Impact*>> impacts;
  for (const Impact& impact : tree.impacts()) {
    const std::string key = PCACHE_TRY(tree.KeyOf(impact.name));
    if (!IsOwnKey(key)) impacts.emplace_back(PathOfKey(key), &impact);
  }
  for (const pb::Rule& rule : policy.rules()) {
    pb::Usage change;
    pb::Usage wanted;
    for (const auto& [path, impact] : impacts) {
      if (rule.read_only() && Governs(rule, path)) return RefuseAsReadOnly(tree, rule);
      if (!Counts(rule, path)) continue;
      AddUsage(change, impact->bytes, impact->files);
      if (!impact->accepted) AddUsage(wanted, impact->bytes, impact->files);
    }
    PCACHE_TRY(CheckRoom(tree, rule, wanted));
    PCACHE_TRY(Charge(tree.txn(), rule, change));
  }
  return {};
}

Status CheckDirectoryMayMove(Tree& tree, const pb::Name& from, const pb::Name& to) {
  const pb::Policy policy = PCACHE_TRY(PolicyOf(tree));
  const std::string old_path = PathOfKey(PCACHE_TRY(tree.KeyOf(from)));
  const std::string new_path = PathOfKey(PCACHE_TRY(tree.KeyOf(to)));
  const pb::Rule* crossed = nullptr;
  for (const pb::Rule& rule : policy.rules()) {
    if (!BindsWriters(rule)) continue;
    const std::string path = PathOfKey(rule.path());
    const bool inside = IsAtOrUnder(path, old_path) || IsAtOrUnder(path, new_path);
    if (rule.read_only() && (inside || Governs(rule, old_path) || Governs(rule, new_path))) {
      return RefuseAsReadOnly(tree, rule);
    }
    if (HasQuota(rule) && (inside || Counts(rule, old_path) != Counts(rule, new_path)))
      crossed = &rule;
  }
  if (crossed == nullptr) return {};
  return Fail(Code::kCrossLink, "a directory can only be copied into or out of the quota of {}",
              ShownPath(tree, *crossed));
}

Result<pb::Limits> GetLimits(Context& context, const pb::NodeRef& ref) {
  return Compute<pb::Limits>(context, [&](Tree& tree) -> Result<pb::Limits> {
    const pb::Inode inode = PCACHE_TRY(tree.Load(ref, Freshness::kAny)).inode;
    const pb::Policy policy = PCACHE_TRY(PolicyOf(tree));
    pb::Limits limits;
    limits.set_size(inode.content().size());
    for (const pb::Name& name : inode.names()) {
      const std::string path = PathOfKey(PCACHE_TRY(tree.KeyOf(name)));
      for (const pb::Rule& rule : policy.rules()) {
        if (!Governs(rule, path)) continue;
        if (rule.read_only()) limits.set_read_only(true);
        if (HasQuota(rule)) Tighten(limits, rule, PCACHE_TRY(UsageOf(tree.txn(), rule)));
      }
    }
    return limits;
  });
}

std::string CorrectionKey(const pb::Rule& rule) {
  return keys::Of(keys::Table::kUsage, rule.tally(), BigEndian(0));
}

Result<pb::Usage> UsageOf(Transaction& txn, const pb::Rule& rule) {
  pb::Usage sum;
  for (const store::Record& record :
       PCACHE_TRY(txn.Scan(keys::Of(keys::Table::kUsage, rule.tally()), kUsageShards + 1))) {
    const auto part = PCACHE_TRY(Parse<pb::Usage>(record.key, record.value));
    AddUsage(sum, part.bytes(), part.files());
  }
  return sum;
}

// Wraps rather than overflows: sparse files can be very large.
void AddUsage(pb::Usage& usage, int64_t bytes, int64_t files) {
  usage.set_bytes(static_cast<int64_t>(static_cast<uint64_t>(usage.bytes()) + bytes));
  usage.set_files(static_cast<int64_t>(static_cast<uint64_t>(usage.files()) + files));
}

}  // namespace pcache::master
