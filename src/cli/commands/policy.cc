#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/session.h"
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

Status RunPolicySet(const Arguments& arguments) {
  if (!arguments.IsOn("cache-only")) {
    return Fail(Code::kInvalid, "say which policy to set; this version has --cache-only");
  }
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  const std::string path = PCACHE_TRY(session->PathOf(arguments.operands.front()));
  PCACHE_TRY(SetCacheOnly(*session, path, true));
  Print("{} is cache-only: what is written there is never uploaded", session->Display(path));
  return {};
}

Status RunPolicyRm(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  const std::string path = PCACHE_TRY(session->PathOf(arguments.operands.front()));
  pb::MasterStatusRequest request;
  request.set_concerning(path);
  const pb::MasterStatus status = PCACHE_TRY(session->master().Call(rpc::kMasterStatus, request));
  if (std::ranges::count(status.cache_only(), path) == 0) {
    return Fail(Code::kNotFound, "{} has no policy of its own; see 'pcache policy ls'",
                session->Display(path));
  }
  PCACHE_TRY(SetCacheOnly(*session, path, false));
  Print("Removed the policy of {}", session->Display(path));
  return {};
}

Status RunPolicyLs(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, {}));
  const pb::MasterStatus status = PCACHE_TRY(session->master().Call(rpc::kMasterStatus, {}));
  Json policies = Json::Array();
  for (const std::string& path : status.cache_only()) {
    policies.Append(Json::Object().Set("path", path).Set("cache_only", true));
    if (!arguments.IsOn("json")) Print("cache-only  {}", session->Display(path));
  }
  if (arguments.IsOn("json")) PrintLine(policies.Render());
  return {};
}

}  // namespace

Command PolicySetCommand() {
  return {
      .name = "policy set",
      .summary = "Set the policy of a path",
      .operands = "PATH",
      .min_operands = 1,
      .max_operands = 1,
      .flags = {{.name = "cache-only", .help = "Hold what is written there, and never upload it"},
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
