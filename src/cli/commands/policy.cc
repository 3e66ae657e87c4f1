#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <map>

#include "cli/commands/commands.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/rules.h"
#include "cli/session.h"
#include "cli/units.h"
#include "jobs/custody/sweep.h"
#include "rpc/master_methods.h"

namespace pcache::cli {
namespace {

Status SetCacheOnly(const Session& session, const std::string& path, bool cache_only) {
  pb::SetCacheOnlyRequest request;
  request.set_path(path);
  request.set_cache_only(cache_only);
  const auto set = session.master().Call(rpc::kSetCacheOnly, request);
  if (!set) return Wrap(set.error(), session.Display(path));
  return {};
}

struct PathPolicy {
  pb::Rule rule;
  bool cache_only = false;

  [[nodiscard]] bool has_rule() const {
    return rule.read_only() || rule.evict_after_ns() != 0 || rule.delete_after_ns() != 0;
  }
};

// By path. With a `path`, at least those of its link.
Result<std::map<std::string, PathPolicy>> ListPolicies(const Session& session,
                                                       const std::string& path = "") {
  std::map<std::string, PathPolicy> policies;
  pb::MasterStatusRequest request;
  request.set_concerning(path);
  const pb::MasterStatus status = PCACHE_TRY(session.master().Call(rpc::kMasterStatus, request));
  for (const std::string& each : status.cache_only()) policies[each].cache_only = true;
  for (const pb::Rule& rule : PCACHE_TRY(ListRules(session))) {
    if (PathPolicy{rule}.has_rule()) policies[PathOf(rule)].rule = rule;
  }
  return policies;
}

std::string DescribePolicy(const PathPolicy& policy) {
  std::vector<std::string> parts;
  if (policy.cache_only) parts.emplace_back("cache-only");
  if (policy.rule.read_only()) parts.emplace_back("read-only");
  if (const int64_t ns = policy.rule.evict_after_ns())
    parts.push_back("evict-after " + FormatDuration(Duration(ns)));
  if (const int64_t ns = policy.rule.delete_after_ns())
    parts.push_back("delete-after " + FormatDuration(Duration(ns)));
  return fmt::to_string(fmt::join(parts, ", "));
}

Result<pb::SetRuleRequest> PolicyChanges(const Arguments& arguments) {
  pb::SetRuleRequest changes;
  if (arguments.Has("read-only")) changes.set_read_only(arguments.IsOn("read-only"));
  if (arguments.Has("evict-after"))
    changes.set_evict_after_ns(PCACHE_TRY(arguments.Time("evict-after", {})).count());
  if (arguments.Has("delete-after"))
    changes.set_delete_after_ns(PCACHE_TRY(arguments.Time("delete-after", {})).count());
  if (changes.ByteSizeLong() == 0 && !arguments.Has("cache-only")) {
    return Fail(
        Code::kInvalid,
        "say which policy to set: --read-only, --cache-only, --evict-after or --delete-after");
  }
  if (arguments.IsOn("dry-run") && changes.delete_after_ns() == 0) {
    return Fail(Code::kInvalid, "--dry-run goes with --delete-after");
  }
  return changes;
}

Status ShowWhatWouldExpire(const Session& session, const pb::Rule& rule) {
  if (!rule.dataset().empty()) {
    const auto versions = PCACHE_TRY(jobs::ExpiredVersions(session.client(), rule));
    for (const auto& version : versions) Print("{}@v{}", version.name(), version.number());
    Print("Would remove {} now", Count(versions.size(), "version"));
    return {};
  }
  std::atomic<uint64_t> files = 0;
  PCACHE_TRY(jobs::ForEachExpiredFile(session.client(), rule, PCACHE_TRY(ListRules(session)),
                                      [&](const jobs::WalkEntry& file) {
                                        ++files;
                                        PrintLine(session.Display(file.path));
                                        return Status();
                                      }));
  Print("Would delete {} now", Count(files, "file"));
  return {};
}

Status RunPolicySet(const Arguments& arguments) {
  const pb::SetRuleRequest changes = PCACHE_TRY(PolicyChanges(arguments));
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  pb::Rule on = PCACHE_TRY(RuleOn(*session, arguments.operands.front()));
  const std::string path = PathOf(on);
  if (arguments.IsOn("dry-run")) {
    on.set_delete_after_ns(changes.delete_after_ns());
    return ShowWhatWouldExpire(*session, on);
  }
  if (arguments.Has("cache-only")) {
    if (!on.dataset().empty()) return Fail(Code::kInvalid, "a dataset is always in its origin");
    Status set = SetCacheOnly(*session, path, arguments.IsOn("cache-only"));
    if (arguments.IsOn("cache-only") || !Is(set, Code::kNotFound)) PCACHE_TRY(std::move(set));
  }
  if (changes.ByteSizeLong() > 0) PCACHE_TRY(SetRule(*session, on, changes));

  const std::string shown = session->Display(path);
  if (arguments.IsOn("cache-only"))
    Print("{} is cache-only: what is written there is never uploaded", shown);
  if (changes.read_only()) Print("{} is read-only", shown);
  if (const int64_t ns = changes.evict_after_ns()) {
    Print("{} leaves the cache when unused for {}", shown, FormatDuration(Duration(ns)));
  }
  if (const int64_t ns = changes.delete_after_ns()) {
    Print("{}: what is older than {} is deleted, from the origin too", shown,
          FormatDuration(Duration(ns)));
  }
  return {};
}

Status RunPolicyRm(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  const pb::Rule on = PCACHE_TRY(RuleOn(*session, arguments.operands.front()));
  const std::string path = PathOf(on);
  const PathPolicy policy = PCACHE_TRY(ListPolicies(*session, path))[path];
  if (!policy.cache_only && !policy.has_rule()) {
    return Fail(Code::kNotFound, "{} has no policy of its own; see 'pcache policy ls'",
                session->Display(path));
  }
  pb::SetRuleRequest none;
  none.set_read_only(false);
  none.set_evict_after_ns(0);
  none.set_delete_after_ns(0);
  if (policy.has_rule()) PCACHE_TRY(SetRule(*session, on, none));
  if (policy.cache_only) PCACHE_TRY(SetCacheOnly(*session, path, false));
  Print("Removed the policy of {}", session->Display(path));
  return {};
}

Status RunPolicyLs(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, {}));
  Json policies = Json::Array();
  for (const auto& [path, policy] : PCACHE_TRY(ListPolicies(*session))) {
    policies.Append(Json::Object()
                        .Set("path", path)
                        .Set("cache_only", policy.cache_only)
                        .Set("read_only", policy.rule.read_only())
                        .Set("evict_after_ns", policy.rule.evict_after_ns())
                        .Set("delete_after_ns", policy.rule.delete_after_ns()));
    if (!arguments.IsOn("json")) Print("{}  {}", DescribePolicy(policy), session->Display(path));
  }
  if (arguments.IsOn("json")) PrintLine(policies.Render());
  return {};
}

}  // namespace

Command PolicySetCommand() {
  return {
      .name = "policy set",
      .summary = "Set the policy of a path or a dataset; =false or 0 turns a part off",
      .operands = "PATH",
      .min_operands = 1,
      .max_operands = 1,
      .flags = {{.name = "cache-only", .help = "Hold what is written there, and never upload it"},
                {.name = "read-only", .help = "Refuse every change there, through every door"},
                {"evict-after", Flag::Kind::kText, "TIME",
                 "Drop from the cache what is unused that long"},
                {"delete-after", Flag::Kind::kText, "TIME",
                 "Delete what is that old, from the origin too"},
                {.name = "dry-run", .help = "Only say what --delete-after would delete now"},
                kClusterFlag},
      .run = RunPolicySet};
}

Command PolicyLsCommand() {
  return {.name = "policy ls",
          .summary = "List the paths that have a policy",
          .flags = {kJsonFlag, kClusterFlag},
          .run = RunPolicyLs};
}

Command PolicyRmCommand() {
  return {.name = "policy rm",
          .summary = "Remove the policy of a path",
          .operands = "PATH",
          .min_operands = 1,
          .max_operands = 1,
          .flags = {kClusterFlag},
          .run = RunPolicyRm};
}

}  // namespace pcache::cli
