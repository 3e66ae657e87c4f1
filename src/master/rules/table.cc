#include "master/rules/table.h"

#include <algorithm>

#include "base/hash.h"
#include "dataset/names.h"
#include "master/keys.h"
#include "master/persist/holds.h"
#include "master/rules/enforce.h"
#include "master/rules/recount.h"
#include "master/traits.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

// They are one record, which every change reads.
constexpr int kMaxRules = 1024;
// Each is a read and a write in the transactions under it.
constexpr int kMaxNestedQuotas = 8;

void ChangeRule(pb::Rule& rule, const pb::SetRuleRequest& request) {
  if (request.has_read_only()) rule.set_read_only(request.read_only());
  if (request.has_max_bytes()) rule.set_max_bytes(request.max_bytes());
  if (request.has_max_files()) rule.set_max_files(request.max_files());
  if (request.has_cache_bytes()) rule.set_cache_bytes(request.cache_bytes());
  if (request.has_evict_after_ns()) rule.set_evict_after_ns(request.evict_after_ns());
  if (request.has_delete_after_ns()) rule.set_delete_after_ns(request.delete_after_ns());
  if (!HasQuota(rule)) {
    rule.clear_tally();
  } else if (rule.tally() == 0) {
    rule.set_tally(Random64() | 1);
  }
}

bool SetsNothing(const pb::Rule& rule) {
  return !rule.read_only() && !HasQuota(rule) && rule.cache_bytes() == 0 &&
         rule.evict_after_ns() == 0 && rule.delete_after_ns() == 0;
}

Status CheckNesting(const pb::Policy& policy) {
  std::vector<std::string> prefixes;
  for (const pb::Rule& rule : policy.rules()) {
    if (HasQuota(rule)) prefixes.push_back(rule.path().empty() ? "" : rule.path() + '/');
  }
  for (const std::string& inner : prefixes) {
    const auto is_over = [&](const std::string& outer) { return inner.starts_with(outer); };
    if (std::ranges::count_if(prefixes, is_over) > kMaxNestedQuotas) {
      return Fail(Code::kTooLarge, "at most {} quotas can lie one inside another",
                  kMaxNestedQuotas);
    }
  }
  return {};
}

Status CheckRuleRequest(const pb::SetRuleRequest& request) {
  if (request.evict_after_ns() < 0 || request.delete_after_ns() < 0) {
    return Fail(Code::kInvalid, "a time to live cannot be negative");
  }
  if (request.dataset().empty()) return {};
  if (request.read_only() || request.max_bytes() != 0 || request.max_files() != 0) {
    return Fail(Code::kInvalid,
                "a dataset never changes, so it takes only limits on its cache and its age");
  }
  return dataset::CheckName(request.dataset());
}

}  // namespace

Result<pb::Empty> SetRule(Context& context, const pb::SetRuleRequest& request) {
  PCACHE_TRY(CheckRuleRequest(request));
  const std::string key = request.dataset().empty() ? PCACHE_TRY(PolicyKeyOf(request.path())) : "";
  if (IsOwnKey(key)) return Fail(Code::kNotPermitted, "'{}' is reserved for PCache", kOwnDirectory);
  const auto rule = PCACHE_TRY(Compute<pb::Rule>(context, [&](Tree& tree) -> Result<pb::Rule> {
    pb::Policy policy = PCACHE_TRY(PolicyOf(tree));
    auto& rules = *policy.mutable_rules();
    pb::Rule changed;
    const auto found = std::find_if(rules.begin(), rules.end(), [&](const pb::Rule& each) {
      return each.path() == key && each.dataset() == request.dataset();
    });
    if (found != rules.end()) {
      changed = *found;
      rules.erase(found);
    }
    changed.set_path(key);
    changed.set_dataset(request.dataset());
    ChangeRule(changed, request);
    if (!SetsNothing(changed)) *rules.Add() = changed;
    if (rules.size() > kMaxRules) {
      return Fail(Code::kTooLarge, "a link can have quotas and policies on {} paths", kMaxRules);
    }
    PCACHE_TRY(CheckNesting(policy));
    tree.txn().Put(keys::Policy(context.link.id()), policy);
    return changed;
  }));
  PCACHE_TRY(context.store.Sync());
  if (request.max_bytes() == 0 && request.max_files() == 0) return pb::Empty();
  if (Status counted = Recount(context, rule); !counted) {
    return Wrap(std::move(counted).error(),
                "the quota is set, but what is there is not yet counted");
  }
  return pb::Empty();
}

Status DropRuleOfDataset(Context& context, const std::string& name) {
  const auto policy = PCACHE_TRY(Compute<pb::Policy>(context, PolicyOf));
  if (std::ranges::count(policy.rules(), name, &pb::Rule::dataset) == 0) return {};
  pb::SetRuleRequest request;
  request.set_dataset(name);
  request.set_cache_bytes(0);
  request.set_evict_after_ns(0);
  request.set_delete_after_ns(0);
  PCACHE_TRY(SetRule(context, request));
  return {};
}

Result<pb::ListRulesReply> ListRules(Context& context, const pb::ListRulesRequest& request) {
  return Compute<pb::ListRulesReply>(context, [&](Tree& tree) -> Result<pb::ListRulesReply> {
    pb::ListRulesReply reply;
    *reply.mutable_rules() = PCACHE_TRY(PolicyOf(tree)).rules();
    for (pb::Rule& rule : *reply.mutable_rules()) {
      if (HasQuota(rule)) *rule.mutable_usage() = PCACHE_TRY(UsageOf(tree.txn(), rule));
      if (rule.dataset().empty()) rule.set_path(PathOfKey(rule.path()));
    }
    if (!request.take_readings()) return reply;
    PCACHE_TRY(tree.txn().ForEach(
        keys::Of(keys::Table::kReading), [&](const store::Record& note) -> Result<bool> {
          *reply.add_readings() = PCACHE_TRY(Parse<pb::Reading>(note.key, note.value));
          tree.txn().Delete(note.key);
          return !tree.txn().half_full();
        }));
    return reply;
  });
}

Result<pb::Empty> NoteReading(Context& context, const pb::NodeRef& directory) {
  pb::Reading reading;
  reading.set_path(
      PathOfKey(PCACHE_TRY(Compute<std::string>(context, [&](Tree& tree) -> Result<std::string> {
        return tree.PrefixOf(PCACHE_TRY(tree.LoadDirectory(directory)));
      }))));
  PCACHE_TRY(NoteReadingOf(context, reading));
  return pb::Empty();
}

Status NoteReadingOf(Context& context, const pb::Reading& reading) {
  if (!context.link.auto_warm()) return {};
  PCACHE_TRY(Transact(context, [&](Tree& tree) {
    tree.txn().Put(keys::Of(keys::Table::kReading, Hash64(reading.SerializeAsString())), reading);
    return Status();
  }));
  return {};
}

}  // namespace pcache::master
