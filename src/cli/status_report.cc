#include "cli/status_report.h"

#include "cli/backlog.h"
#include "cli/output.h"
#include "cli/units.h"

namespace pcache::cli {
namespace {

constexpr size_t kPendingLinesShown = 10;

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

}  // namespace

Result<client::NodeRef> StatusScope(const Session& session, const Arguments& arguments) {
  const std::string operand =
      arguments.operands.empty() ? "pcache://" + session.scope() : arguments.operands.front();
  const std::string path = PCACHE_TRY(session.PathOf(operand));
  // The root needs no lookup, which might wait for the very origin that the user is asking about.
  if (path == "/") return session.client().root();
  const auto node = session.client().Resolve(path, /*follow=*/true);
  if (!node) return Wrap(node.error(), operand);
  return node->ref;
}

Json ToJson(const pb::WorkerStatus& cache) {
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
      .Set("direct_bytes", cache.direct_bytes())
      .Set("ring_bytes", cache.ring_bytes())
      .Set("hit_bytes", cache.hit_bytes())
      .Set("miss_bytes", cache.miss_bytes())
      .Set("fetched_bytes", cache.fetched_bytes())
      .Set("evicted_bytes", cache.evicted_bytes())
      .Set("corrupt_blocks", cache.corrupt_blocks())
      .Set("scrubbed_bytes", cache.scrubbed_bytes())
      .Set("loans", cache.loans());
  return json;
}

Json MountJson(const pb::DaemonStatus& daemon) {
  const pb::DaemonStatus::Mount& mount = daemon.mount();
  Json json = Json::Object();
  json.Set("pid", daemon.pid())
      .Set("supervisor_pid", mount.supervisor_pid())
      .Set("restarts", mount.restarts())
      .Set("directory", mount.directory())
      .Set("passthrough", mount.passthrough())
      .Set("passthrough_obstacle", mount.passthrough_obstacle())
      .Set("passthrough_opens", mount.passthrough_opens())
      .Set("requests", mount.requests())
      .Set("open_files", mount.open_files())
      .Set("nodes", mount.nodes());
  return json;
}

Json OriginJson(const pb::Link& link, const pb::DaemonStatus::Origin& origin) {
  Json json = Json::Object();
  json.Set("url", link.url())
      .Set("reachable", origin.reachable())
      .Set("last_error", origin.last_error())
      .Set("preconditions", PreconditionsName(origin))
      .Set("requests", origin.requests())
      .Set("retries", origin.retries())
      .Set("bytes_read", origin.bytes_read())
      .Set("bytes_written", origin.bytes_written());
  return json;
}

Json IncidentsJson(const pb::MasterStatus& master) {
  Json incidents = Json::Array();
  for (const pb::Incident& incident : master.incidents()) incidents.Append(ToJson(incident));
  return incidents;
}

Json MeasuresJson(const pb::MasterStatus& master) {
  Json json = Json::Object();
  json.Set("bytes", master.store_bytes())
      .Set("folded_entries", master.folded_entries())
      .Set("rows", master.rows());
  return json;
}

void PrintPassthrough(const pb::DaemonStatus::Mount& mount) {
  if (mount.restarts() > 0)
    Print("             its daemon has been replaced {}", Count(mount.restarts(), "time"));
  if (mount.supervisor_pid() == 0)
    Print("             ITS SUPERVISOR IS GONE, so it would not survive a crash");
  Print("passthrough  {}", mount.passthrough() ? "on, " + Count(mount.passthrough_opens(), "open")
                                               : "off: " + mount.passthrough_obstacle());
}

void PrintPreconditions(const pb::DaemonStatus::Origin& origin) {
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

void PrintPending(const pb::Backlog& pending, const connect::MountEntry& mount) {
  Print("pending      {}", IsEmpty(pending) ? "nothing" : Summarise(pending));
  std::vector<std::string> items = Itemise(pending, mount);
  if (items.size() > kPendingLinesShown) {
    items.resize(kPendingLinesShown);
    items.emplace_back("...");
  }
  for (const std::string& item : items) Print("             {}", item);
}

void PrintIncidents(const pb::MasterStatus& master, const connect::MountEntry& mount) {
  for (const pb::Incident& incident : master.incidents()) {
    Print("incident     {}", Describe(incident, mount));
  }
}

void PrintMeasures(const pb::MasterStatus& master) {
  Print("store        {}, {}, {}", FormatSize(master.store_bytes()),
        Count(master.folded_entries(), "folded entry"), Count(master.rows(), "row"));
}

}  // namespace pcache::cli
