#include "cli/backlog.h"
#include "cli/commands/commands.h"
#include "cli/output.h"
#include "cli/session.h"
#include "cli/units.h"
#include "rpc/daemon_methods.h"
#include "rpc/master_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::cli {
namespace {

constexpr size_t kPendingLinesShown = 10;

struct Snapshot {
  pb::DaemonStatus daemon;
  pb::MasterStatus master;
  pb::WorkerStatus cache;
  pb::Backlog pending;
  bool store_measured = false;
};

std::string_view PreconditionsName(const pb::DaemonStatus::Origin& origin) {
  switch (origin.preconditions()) {
    case pb::DaemonStatus::Origin::ENFORCED:
      return "enforced";
    case pb::DaemonStatus::Origin::EMULATED:
      return "emulated";
    default:
      return "untested";
  }
}

Json CacheJson(const pb::WorkerStatus& cache) {
  Json disks = Json::Array();
  for (const pb::WorkerStatus::Disk& disk : cache.disks()) {
    disks.Append(Json::Object()
                     .Set("path", disk.path())
                     .Set("memory", disk.memory())
                     .Set("capacity_bytes", disk.capacity_bytes())
                     .Set("used_bytes", disk.used_bytes())
                     .Set("failure", disk.failure()));
  }
  Json json = Json::Object();
  json.Set("disks", disks)
      .Set("capacity_bytes", cache.capacity_bytes())
      .Set("used_bytes", cache.used_bytes())
      .Set("dirty_bytes", cache.dirty_bytes())
      .Set("pinned_bytes", cache.pinned_bytes())
      .Set("blobs", cache.blobs())
      .Set("hit_bytes", cache.hit_bytes())
      .Set("miss_bytes", cache.miss_bytes())
      .Set("fetched_bytes", cache.fetched_bytes())
      .Set("evicted_bytes", cache.evicted_bytes())
      .Set("corrupt_blocks", cache.corrupt_blocks())
      .Set("scrubbed_bytes", cache.scrubbed_bytes())
      .Set("loans", cache.loans());
  return json;
}

Json StatusJson(const Snapshot& status) {
  const pb::DaemonStatus::Mount& mount = status.daemon.mount();
  const pb::DaemonStatus::Origin& origin = status.daemon.origin();
  const pb::Link& link = status.master.link();
  Json incidents = Json::Array();
  for (const pb::Incident& incident : status.master.incidents()) incidents.Append(ToJson(incident));

  Json json = Json::Object();
  json.Set("version", status.daemon.version())
      .Set("mount", Json::Object()
                        .Set("pid", status.daemon.pid())
                        .Set("directory", mount.directory())
                        .Set("read_only", link.read_only())
                        .Set("write_through", link.write_through())
                        .Set("passthrough", mount.passthrough())
                        .Set("passthrough_obstacle", mount.passthrough_obstacle())
                        .Set("passthrough_opens", mount.passthrough_opens())
                        .Set("requests", mount.requests())
                        .Set("open_files", mount.open_files())
                        .Set("nodes", mount.nodes()))
      .Set("state", status.daemon.state())
      .Set("cache", CacheJson(status.cache))
      .Set("origin", Json::Object()
                         .Set("url", link.url())
                         .Set("reachable", origin.reachable())
                         .Set("last_error", origin.last_error())
                         .Set("preconditions", PreconditionsName(origin))
                         .Set("requests", origin.requests())
                         .Set("retries", origin.retries())
                         .Set("bytes_read", origin.bytes_read())
                         .Set("bytes_written", origin.bytes_written()))
      .Set("pending", ToJson(status.pending))
      .Set("incidents", incidents);
  if (status.store_measured) {
    json.Set("store", Json::Object()
                          .Set("bytes", status.master.store_bytes())
                          .Set("folded_entries", status.master.folded_entries())
                          .Set("rows", status.master.rows()));
  }
  return json;
}

void PrintOrigin(const pb::Link& link, const pb::DaemonStatus::Origin& origin) {
  Print("origin       {}, {}", link.url(),
        origin.reachable() ? "reachable" : "UNREACHABLE: " + origin.last_error());
  Print("             {} read, {} written, {}, {}", FormatSize(origin.bytes_read()),
        FormatSize(origin.bytes_written()), Count(origin.requests(), "request"),
        Count(origin.retries(), "retry"));
  if (origin.preconditions() == pb::DaemonStatus::Origin::EMULATED) {
    Print("             preconditions are emulated, so a racing outside write can go unnoticed");
  }
}

void PrintCache(const pb::WorkerStatus& cache) {
  Print("cache        {} of {} used, {} not yet persisted, {} pinned",
        FormatSize(cache.used_bytes()), FormatSize(cache.capacity_bytes()),
        FormatSize(cache.dirty_bytes()), FormatSize(cache.pinned_bytes()));
  for (const pb::WorkerStatus::Disk& disk : cache.disks()) {
    Print("             {}: {} of {}{}{}", disk.path(), FormatSize(disk.used_bytes()),
          FormatSize(disk.capacity_bytes()), disk.memory() ? ", in memory" : "",
          disk.failure().empty() ? "" : ", SET ASIDE: " + disk.failure());
  }
  if (const uint64_t read = cache.hit_bytes() + cache.miss_bytes(); read > 0) {
    Print("             {}% hits of {} read, {} evicted", Percent(cache.hit_bytes(), read),
          FormatSize(read), FormatSize(cache.evicted_bytes()));
  }
  if (cache.corrupt_blocks() > 0) {
    Print("             {} found damaged", Count(cache.corrupt_blocks(), "block"));
  }
}

void PrintStatus(const Snapshot& status, const MountEntry& entry) {
  const pb::DaemonStatus::Mount& mount = status.daemon.mount();
  const pb::Link& link = status.master.link();
  Print("mount        {} (pid {}{}{})", mount.directory(), status.daemon.pid(),
        link.read_only() ? ", read-only" : "", link.write_through() ? ", write-through" : "");
  Print("passthrough  {}", mount.passthrough() ? "on, " + Count(mount.passthrough_opens(), "open")
                                               : "off: " + mount.passthrough_obstacle());
  Print("state        {}", status.daemon.state());
  PrintOrigin(link, status.daemon.origin());
  PrintCache(status.cache);
  Print("pending      {}", IsEmpty(status.pending) ? "nothing" : Summarise(status.pending));
  std::vector<std::string> items = Itemise(status.pending, entry);
  if (items.size() > kPendingLinesShown) {
    items.resize(kPendingLinesShown);
    items.emplace_back("...");
  }
  for (const std::string& item : items) Print("             {}", item);
  for (const pb::Incident& incident : status.master.incidents()) {
    Print("incident     {}", Describe(incident, entry));
  }
  if (status.store_measured) {
    Print("store        {}, {}, {}", FormatSize(status.master.store_bytes()),
          Count(status.master.folded_entries(), "folded entry"),
          Count(status.master.rows(), "row"));
  }
}

Result<client::NodeRef> StatusScope(const Session& session, const Arguments& arguments) {
  if (arguments.operands.empty()) return session.client().root();
  const std::string path = PCACHE_TRY(session.PathOf(arguments.operands.front()));
  // The root needs no lookup, which might wait for the very origin that the user is asking about.
  if (path == "/") return session.client().root();
  const auto node = session.client().Resolve(path, /*follow=*/true);
  if (!node) return Wrap(node.error(), arguments.operands.front());
  return node->ref;
}

Status RunStatus(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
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
          .summary = "Show the mount, the origin, the cache and what is not yet persisted",
          .operands = "[PATH]",
          .max_operands = 1,
          .flags = {{.name = "store", .help = "Also measure the store, which reads all of it"},
                    {.name = "clear-incidents", .help = "Forget the incidents once shown"},
                    kJsonFlag,
                    kClusterFlag},
          .run = RunStatus};
}

}  // namespace pcache::cli
