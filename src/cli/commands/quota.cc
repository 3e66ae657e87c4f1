#include <fmt/ranges.h>

#include <algorithm>

#include "base/size_text.h"
#include "cli/commands/commands.h"
#include "cli/output.h"
#include "cli/rules.h"
#include "cli/units.h"

namespace pcache::cli {
namespace {

bool IsQuota(const pb::Rule& rule) {
  return rule.max_bytes() != 0 || rule.max_files() != 0 || rule.cache_bytes() != 0;
}

uint64_t Counted(int64_t count) { return static_cast<uint64_t>(std::max<int64_t>(count, 0)); }

std::string DescribeQuota(const pb::Rule& rule) {
  std::vector<std::string> parts;
  if (rule.max_bytes() != 0) {
    parts.push_back(fmt::format("{} of {}", FormatSize(Counted(rule.usage().bytes())),
                                FormatSize(rule.max_bytes())));
  }
  if (rule.max_files() != 0) {
    parts.push_back(
        fmt::format("{} of {}", Counted(rule.usage().files()), Count(rule.max_files(), "file")));
  }
  if (rule.cache_bytes() != 0)
    parts.push_back(fmt::format("at most {} of the cache", FormatSize(rule.cache_bytes())));
  return fmt::to_string(fmt::join(parts, ", "));
}

Json QuotaJson(const pb::Rule& rule) {
  Json json = Json::Object();
  json.Set("path", PathOf(rule))
      .Set("max_bytes", rule.max_bytes())
      .Set("max_files", rule.max_files())
      .Set("cache_bytes", rule.cache_bytes());
  if (rule.has_usage())
    json.Set("bytes", Counted(rule.usage().bytes())).Set("files", Counted(rule.usage().files()));
  return json;
}

Result<pb::SetRuleRequest> QuotaChanges(const Arguments& arguments) {
  if (!arguments.Has("bytes") && !arguments.Has("files") && !arguments.Has("cache")) {
    return Fail(Code::kInvalid, "say what to limit: --bytes, --files or --cache");
  }
  pb::SetRuleRequest changes;
  if (arguments.Has("bytes")) changes.set_max_bytes(PCACHE_TRY(arguments.Size("bytes", 0)));
  if (arguments.Has("files"))
    changes.set_max_files(PCACHE_TRY(arguments.Number("files", 0, 10, UINT32_MAX)));
  if (arguments.Has("cache")) changes.set_cache_bytes(PCACHE_TRY(arguments.Size("cache", 0)));
  return changes;
}

Status RunQuotaSet(const Arguments& arguments) {
  const pb::SetRuleRequest changes = PCACHE_TRY(QuotaChanges(arguments));
  const std::string& operand = arguments.operands.front();
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  const pb::Rule on = PCACHE_TRY(RuleOn(*session, operand));
  if (on.dataset().empty()) {
    const auto node = session->client().Resolve(on.path(), /*follow=*/false);
    if (!node) return Wrap(node.error(), operand);
    if (!node->is_directory())
      return Fail(Code::kNotDirectory, "{}: a quota is on a directory", operand);
  }
  PCACHE_TRY(SetRule(*session, on, changes));
  for (const pb::Rule& rule : PCACHE_TRY(ListRules(*session))) {
    if (IsOnSame(rule, on) && IsQuota(rule))
      Print("{}: {}", session->Display(PathOf(rule)), DescribeQuota(rule));
  }
  return {};
}

Status RunQuotaLs(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, {}));
  Json quotas = Json::Array();
  for (const pb::Rule& rule : PCACHE_TRY(ListRules(*session))) {
    if (!IsQuota(rule)) continue;
    quotas.Append(QuotaJson(rule));
    if (!arguments.IsOn("json"))
      Print("{}: {}", session->Display(PathOf(rule)), DescribeQuota(rule));
  }
  if (arguments.IsOn("json")) PrintLine(quotas.Render());
  return {};
}

Status RunQuotaRm(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  const pb::Rule on = PCACHE_TRY(RuleOn(*session, arguments.operands.front()));
  const auto is_it = [&](const pb::Rule& rule) { return IsOnSame(rule, on) && IsQuota(rule); };
  if (std::ranges::none_of(PCACHE_TRY(ListRules(*session)), is_it)) {
    return Fail(Code::kNotFound, "{} has no quota of its own; see 'pcache quota ls'",
                session->Display(PathOf(on)));
  }
  pb::SetRuleRequest none;
  none.set_max_bytes(0);
  none.set_max_files(0);
  none.set_cache_bytes(0);
  PCACHE_TRY(SetRule(*session, on, none));
  Print("Removed the quota of {}", session->Display(PathOf(on)));
  return {};
}

}  // namespace

Command QuotaSetCommand() {
  using enum Flag::Kind;
  return {.name = "quota set",
          .summary = "Limit what a directory may hold, or its share of the cache",
          .operands = "PATH",
          .min_operands = 1,
          .max_operands = 1,
          .flags = {{"bytes", kText, "SIZE", "The sizes of its files together; 0 for no limit"},
                    {"files", kText, "N", "Its files and directories; 0 for no limit"},
                    {"cache", kText, "SIZE", "What it may keep in the cache; 0 for no limit"},
                    kClusterFlag},
          .run = RunQuotaSet};
}

Command QuotaLsCommand() {
  return {.name = "quota ls",
          .summary = "List the quotas, and how much of each is used",
          .flags = {kJsonFlag, kClusterFlag},
          .run = RunQuotaLs};
}

Command QuotaRmCommand() {
  return {.name = "quota rm",
          .summary = "Remove a directory's quota",
          .operands = "PATH",
          .min_operands = 1,
          .max_operands = 1,
          .flags = {kClusterFlag},
          .run = RunQuotaRm};
}

}  // namespace pcache::cli
