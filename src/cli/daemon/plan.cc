#include "cli/daemon/plan.h"

#include "cli/connection.h"
#include "cli/daemon/node.h"
#include "cli/daemon/node_flags.h"
#include "cli/link_flags.h"
#include "connect/addresses.h"
#include "connect/state_layout.h"
#include "connect/target.h"

namespace pcache::cli {
namespace {

constexpr std::string_view kFileScheme = "file://";

Status PlanOneNode(const Arguments& arguments, const connect::MountTable& table, MountPlan& plan) {
  for (const char* flag : {"worker", "cluster", "secret-file", "key-file", "tls", "rdma"}) {
    if (!arguments.IsTyped(flag)) continue;
    return Fail(Code::kInvalid, "--{} is for a cluster; mount pcache://HOST:PORT/PATH to use one",
                flag);
  }
  pb::Link& link = *plan.node.mutable_link();
  link = PCACHE_TRY(PlanLink(arguments, arguments.operands.front()));
  if (link.copies() > 1) {
    return arguments.Refuse("copies", "one node holds one copy; 'pcache serve' starts a cluster");
  }
  link.set_endpoint(PCACHE_TRY(EffectiveEndpoint(link)));
  PCACHE_TRY(PlanCache(arguments, table, plan.node));
  plan.process = PCACHE_TRY(PlanProcess(arguments, table, connect::StateKind::kOneNode,
                                        connect::DefaultStatePath(link.url(), link.endpoint())));
  return {};
}

// Only flags that were typed: variables and files may hold these for other mounts and for `serve`.
Status RefuseWhatTheClusterOwns(const Arguments& arguments) {
  for (const Flag& flag : LinkFlags()) {
    if (!arguments.IsTyped(flag.name) || flag.name == "read-only" || flag.name == "write-through")
      continue;
    return Fail(Code::kInvalid,
                "in a cluster, --{0} belongs to a link: use 'pcache link set PATH --{0}'",
                flag.name);
  }
  for (const char* flag : {"cache-dir", "cache-size"}) {
    if (!arguments.IsTyped(flag)) continue;
    return Fail(Code::kInvalid,
                "in a cluster the workers have the cache: give --{} to 'pcache serve --roles "
                "worker' on this node",
                flag);
  }
  return {};
}

Status PlanClusterMount(const Arguments& arguments, const connect::MountTable& table,
                        MountPlan& plan) {
  PCACHE_TRY(RefuseWhatTheClusterOwns(arguments));
  const std::string& source = arguments.operands.front();
  const connect::ClusterUrl url = PCACHE_TRY(connect::ParseClusterUrl(source));
  plan.process = PCACHE_TRY(PlanProcess(arguments, table, connect::StateKind::kClusterMount,
                                        connect::DefaultStatePath(plan.directory, source)));
  plan.read_only = arguments.IsOn("read-only");
  plan.needs_write_through = arguments.IsOn("write-through");
  plan.without_worker = arguments.Text("worker") == "none";
  if (arguments.Has("worker") && !plan.without_worker) {
    plan.worker_state = PCACHE_TRY(table.Resolve(arguments.Text("worker")));
  }
  const connect::Target target =
      PCACHE_TRY(connect::FindCluster(table, ConnectionSettings(arguments), source));
  plan.cluster = target.cluster;
  plan.rdma = target.rdma;
  plan.cluster->set_root(url.path);
  return {};
}

}  // namespace

std::vector<Flag> MountFlags() {
  using enum Flag::Kind;
  std::vector<Flag> flags = NodeFlags();
  for (const Flag& flag : LinkFlags()) flags.push_back(flag);
  flags.insert(
      flags.end(),
      {
          {"allow-other", kSwitch, "", "Let other users into the mount"},
          {"no-passthrough", kSwitch, "", "Serve every read from the daemon"},
          {"foreground", kSwitch, "", "Stay attached, and log to standard error"},
          {"worker", kText, "STATE_DIR", "The cluster's worker to use, or none (found)"},
          {"for-volumes", kSwitch, "", "Be the mount that 'pcache csi' gives parts of to pods"},
          kClusterFlag,
      });
  for (Flag& flag : flags) flag.configurable = true;
  return flags;
}

Result<MountPlan> PlanMount(const Arguments& arguments, const connect::MountTable& table) {
  MountPlan plan;
  plan.directory = PCACHE_TRY(table.Resolve(arguments.operands.back()));
  plan.node = PCACHE_TRY(PlanNode(arguments));
  plan.for_volumes = arguments.IsOn("for-volumes");
  plan.allow_other = arguments.IsOn("allow-other") || plan.for_volumes;
  plan.passthrough = !arguments.IsOn("no-passthrough");
  const bool of_cluster = arguments.operands.front().starts_with(connect::kClusterScheme);
  PCACHE_TRY(of_cluster ? PlanClusterMount(arguments, table, plan)
                        : PlanOneNode(arguments, table, plan));
  if (plan.for_volumes && !plan.process.foreground)
    return arguments.Refuse("for-volumes", "it goes with --foreground");
  if (plan.for_volumes && (!plan.cluster || plan.cluster->root() != "/" ||
                           !plan.cluster->access_key().empty() || plan.read_only)) {
    return arguments.Refuse("for-volumes",
                            "it is for a writable mount of a whole cluster, with its secret");
  }

  std::vector<Place> others = {{.role = "mount point", .path = plan.directory}};
  if (const std::string& url = plan.node.link().url(); url.starts_with(kFileScheme)) {
    others.push_back(
        {.role = "origin", .path = PCACHE_TRY(table.Resolve(url.substr(kFileScheme.size())))});
  }
  PCACHE_TRY(CheckPlaces(table, plan.process.state, plan.node, std::move(others)));
  return plan;
}

}  // namespace pcache::cli
