#include "cli/backlog.h"
#include "cli/cluster_status.h"
#include "cli/commands/commands.h"
#include "cli/connection.h"
#include "cli/output.h"
#include "cli/session.h"
#include "cli/status_report.h"
#include "cli/units.h"
#include "rpc/daemon_methods.h"
#include "rpc/master_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::cli {
namespace {

struct Snapshot {
  pb::DaemonStatus daemon;
  pb::MasterStatus master;
  pb::WorkerStatus cache;
  pb::Backlog pending;
  bool store_measured = false;
};

Json StatusJson(const Snapshot& status) {
  const pb::Link& link = status.master.link();
  Json json = Json::Object();
  json.Set("version", status.daemon.version())
      .Set("mount", MountJson(status.daemon)
                        .Set("read_only", link.read_only())
                        .Set("write_through", link.write_through()))
      .Set("state", status.daemon.state())
      .Set("cache", ToJson(status.cache))
      .Set("origin", OriginJson(link, status.daemon.origin()))
      .Set("pending", ToJson(status.pending))
      .Set("incidents", IncidentsJson(status.master));
  if (status.store_measured) json.Set("store", MeasuresJson(status.master));
  return json;
}

void PrintOrigin(const pb::Link& link, const pb::DaemonStatus::Origin& origin) {
  Print("origin       {}, {}", link.url(),
        origin.reachable() ? "reachable" : "UNREACHABLE: " + origin.last_error());
  Print("             {} read, {} written, {}, {}", FormatSize(origin.bytes_read()),
        FormatSize(origin.bytes_written()), Count(origin.requests(), "request"),
        Count(origin.retries(), "retry"));
  PrintPreconditions(origin);
}

void PrintStatus(const Snapshot& status, const connect::MountEntry& entry) {
  const pb::DaemonStatus::Mount& mount = status.daemon.mount();
  const pb::Link& link = status.master.link();
  Print("mount        {} (pid {}{}{})", mount.directory(), status.daemon.pid(),
        link.read_only() ? ", read-only" : "", link.write_through() ? ", write-through" : "");
  PrintPassthrough(mount);
  Print("state        {}", status.daemon.state());
  PrintOrigin(link, status.daemon.origin());
  PrintCache(status.cache);
  PrintPending(status.pending, entry);
  PrintIncidents(status.master, entry);
  if (status.store_measured) PrintMeasures(status.master);
}

Status RunStatus(const Arguments& arguments) {
  connect::MountTable table = PCACHE_TRY(connect::MountTable::Read());
  const connect::Target target =
      PCACHE_TRY(connect::FindTarget(table, ConnectionSettings(arguments), arguments.operands));
  if (target.cluster) return ShowClusterStatus(arguments, std::move(table), target);

  const auto session = PCACHE_TRY(Session::Open(std::move(table), target));
  const client::NodeRef scope = PCACHE_TRY(StatusScope(*session, arguments));
  pb::MasterStatusRequest request;
  request.set_measure_store(arguments.IsOn("store"));
  request.set_clear_incidents(arguments.IsOn("clear-incidents"));

  Snapshot status;
  status.daemon = PCACHE_TRY(session->daemon().Call(rpc::kDaemonStatus, {}));
  status.cache = PCACHE_TRY(session->daemon().Call(rpc::kWorkerStatus, {}));
  status.pending = PCACHE_TRY(session->client().GetBacklog(scope, {}));
  // Last, so that incidents are not cleared unless they will be shown.
  status.master = PCACHE_TRY(session->daemon().Call(rpc::kMasterStatus, request));
  status.store_measured = request.measure_store();
  if (arguments.IsOn("json")) {
    PrintLine(StatusJson(status).Render());
  } else {
    PrintStatus(status, session->mount());
  }
  return {};
}

}  // namespace

Command StatusCommand() {
  return {.name = "status",
          .summary = "Show the mount or the cluster, the cache, and what is not yet persisted",
          .operands = "[PATH]",
          .max_operands = 1,
          .flags = {{.name = "store", .help = "Also measure the store, which reads all of it"},
                    {.name = "clear-incidents", .help = "Forget the incidents once shown"},
                    kJsonFlag,
                    kClusterFlag},
          .run = RunStatus};
}

}  // namespace pcache::cli
