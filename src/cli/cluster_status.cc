#include "cli/cluster_status.h"

#include <algorithm>
#include <map>

#include "cli/backlog.h"
#include "cli/cluster_report.h"
#include "cli/cluster_survey.h"
#include "cli/command_line.h"
#include "cli/output.h"
#include "cli/status_report.h"
#include "cli/transport_report.h"
#include "cli/units.h"
#include "connect/addresses.h"
#include "connect/target.h"

namespace pcache::cli {
namespace {

// Of a larger cluster, only the workers that need attention are listed.
constexpr size_t kWorkerLinesShown = 16;
constexpr unsigned kStoreWarningPercent = 80;

struct Encryption {
  size_t servers = 0;
  std::vector<std::string> plain;

  [[nodiscard]] bool everywhere() const { return servers > 0 && plain.empty(); }
  [[nodiscard]] bool nowhere() const { return plain.size() == servers; }
};

// Those that are down count too: the lack of TLS may be why the leader calls them so.
Encryption EncryptionOf(const pb::ClusterMap& map) {
  Encryption encryption;
  const auto add = [&](const auto& server) {
    if (server.addresses().empty()) return;
    ++encryption.servers;
    if (!server.tls()) encryption.plain.push_back(connect::JoinAddresses(server.addresses()));
  };
  std::ranges::for_each(map.masters(), add);
  std::ranges::for_each(map.workers(), add);
  return encryption;
}

std::string TlsSummary(const Encryption& encryption) {
  if (encryption.nowhere()) return "off";
  if (encryption.everywhere()) return "on";
  return fmt::format("NOT EVERYWHERE (restart {} with --tls, such as {})",
                     Count(encryption.plain.size(), "server"), encryption.plain.front());
}

Json MastersJson(const ClusterSnapshot& status) {
  Json masters = Json::Array();
  for (const pb::Master& master : status.map.masters()) {
    masters.Append(Json::Object()
                       .Set("id", cluster::FormatWorkerId(master.id()))
                       .Set("host", master.host())
                       .Set("addresses", ToJson(master.addresses()))
                       .Set("up", master.up() && status.reachable)
                       .Set("leader", status.cluster && status.cluster->leader() == master.id()));
  }
  return masters;
}

std::string IdOrNothing(uint64_t id) { return id == 0 ? "" : cluster::FormatWorkerId(id); }

Json ClusterStatusJson(const ClusterSnapshot& status, const connect::Target& target) {
  const pb::ClusterStatus cluster = status.cluster.value_or(pb::ClusterStatus());
  Json stores = Json::Array();
  for (const pb::StoreStatus& store : cluster.stores()) {
    stores.Append(Json::Object()
                      .Set("url", store.url())
                      .Set("embedded", store.url().empty())
                      .Set("used_bytes", store.used_bytes())
                      .Set("quota_bytes", store.quota_bytes())
                      .Set("error", store.error()));
  }
  Json links = Json::Array();
  for (size_t i = 0; i < status.links.size(); ++i) {
    Json link = ToJson(status.links[i], status.map);
    if (status.link_backlogs[i]) link.Set("pending", ToJson(*status.link_backlogs[i]));
    if (const auto origin = status.origins.find(status.links[i].id());
        origin != status.origins.end()) {
      link.Set("origin", OriginJson(status.links[i], origin->second));
    }
    links.Append(link);
  }
  Json errors = Json::Array();
  for (const auto& [part, error] : status.errors) {
    errors.Append(Json::Object().Set("part", part).Set("error", error));
  }

  Json json = Json::Object();
  json.Set("version", Version())
      .Set("cluster", Json::Object()
                          .Set("name", status.map.name())
                          .Set("reachable", status.reachable)
                          .Set("tls", EncryptionOf(status.map).everywhere())
                          .Set("closing", status.map.closing())
                          .Set("leader", IdOrNothing(cluster.leader()))
                          .Set("default_copies", status.map.default_copies())
                          .Set("repaired_ns", cluster.repaired_ns())
                          .Set("dirty_stripes", cluster.dirty_stripes())
                          .Set("stripes_short_of_copies", cluster.stripes_short_of_copies()))
      .Set("masters", MastersJson(status))
      .Set("stores", stores)
      .Set("workers", ToJson(status.workers))
      .Set("links", links)
      .Set("incidents", IncidentsJson(status.master.value_or(pb::MasterStatus())))
      .Set("errors", errors);
  if (status.pending) json.Set("pending", ToJson(*status.pending));
  if (status.master && status.store_measured) json.Set("store", MeasuresJson(*status.master));
  if (status.map.has_key()) {
    const pb::Key& key = status.map.key();
    json.Set("key", Json::Object()
                        .Set("name", key.name())
                        .Set("path", key.path())
                        .Set("read_only", key.read_only()));
  }
  if (status.daemon) {
    json.Set("mount", MountJson(*status.daemon)
                          .Set("transport", ToJson(status.daemon->transport()))
                          .Set("root", target.cluster->root())
                          .Set("worker", IdOrNothing(target.cluster->worker())))
        .Set("state", status.daemon->state());
  }
  return json;
}

void PrintMasters(const ClusterSnapshot& status) {
  for (const pb::Master& master : status.map.masters()) {
    const bool leads = status.cluster && status.cluster->leader() == master.id();
    const std::string_view health = master.up() && status.reachable ? "up" : "DOWN";
    Print("master       {} ({}) at {}, {}", cluster::FormatWorkerId(master.id()), master.host(),
          connect::JoinAddresses(master.addresses()), leads ? "leader" : health);
  }
  if (!status.cluster) return;
  if (status.cluster->leader() == 0) Print("             NO LEADER: jobs and repair are waiting");
  for (const pb::StoreStatus& store : status.cluster->stores()) {
    if (store.url().empty()) {
      Print("store        embedded in the master, which is a single point of failure");
    } else if (!store.error().empty()) {
      Print("store        {}, FAILING: {}", store.url(), store.error());
    } else {
      const unsigned used = Percent(store.used_bytes(), store.quota_bytes());
      Print("store        {}, {} of {} used ({}%){}", store.url(), FormatSize(store.used_bytes()),
            FormatSize(store.quota_bytes()), used,
            used >= kStoreWarningPercent ? "; raise etcd's quota, or shard links" : "");
    }
  }
}

// Empty if there is none.
std::string TroubleOf(const WorkerReport& report) {
  if (!report.error.empty()) return "NO ANSWER: " + report.error;
  if (StateOf(report.worker) == "down") return "DOWN";
  if (StateOf(report.worker) != "up") return std::string(StateOf(report.worker));
  if (!report.cache) return "";
  for (const pb::WorkerStatus::Disk& disk : report.cache->disks()) {
    if (!disk.failure().empty())
      return fmt::format("{} SET ASIDE: {}", disk.path(), disk.failure());
  }
  return "";
}

void PrintWorkers(std::span<const WorkerReport> workers) {
  const auto up = std::ranges::count_if(workers, [](const auto& each) { return each.worker.up(); });
  Print("workers      {} of {} up", up, workers.size());
  size_t lines = 0;
  std::optional<pb::WorkerStatus> sum;
  for (const WorkerReport& report : workers) {
    std::string detail = TroubleOf(report);
    if (!detail.empty() || workers.size() <= kWorkerLinesShown) {
      if (detail.empty() && report.cache) {
        detail = fmt::format("{} of {} used", FormatSize(report.cache->used_bytes()),
                             FormatSize(report.cache->capacity_bytes()));
      }
      if (++lines <= kWorkerLinesShown) {
        Print("             {}: {}", NameOf(report.worker), detail.empty() ? "up" : detail);
      }
    }
    if (!report.cache) continue;
    const pb::WorkerStatus& cache = *report.cache;
    if (!sum) sum.emplace();
    sum->set_capacity_bytes(sum->capacity_bytes() + cache.capacity_bytes());
    sum->set_used_bytes(sum->used_bytes() + cache.used_bytes());
    sum->set_dirty_bytes(sum->dirty_bytes() + cache.dirty_bytes());
    sum->set_pinned_bytes(sum->pinned_bytes() + cache.pinned_bytes());
    sum->set_corrupt_blocks(sum->corrupt_blocks() + cache.corrupt_blocks());
  }
  if (lines > kWorkerLinesShown) Print("             ... 'pcache worker ls' has the rest");
  if (sum) PrintCache(*sum);
}

void PrintTransports(const ClusterSnapshot& status) {
  std::map<std::string, std::vector<std::string>> users;
  for (const WorkerReport& report : status.workers) {
    if (report.cache) users[Describe(report.cache->transport())].push_back(NameOf(report.worker));
  }
  std::vector<std::string> lines;
  for (const auto& [way, names] : users) {
    const std::string who = names.size() == 1 ? names.front() : Count(names.size(), "worker");
    if (lines.size() < kWorkerLinesShown) lines.push_back(fmt::format("{}: {}", who, way));
  }
  if (status.daemon) lines.push_back("this mount: " + Describe(status.daemon->transport()));
  for (const std::string& line : lines) {
    Print("{:13}{}", &line == lines.data() ? "transport" : "", line);
  }
}

void PrintLinks(const ClusterSnapshot& status) {
  if (status.links.empty()) Print("link         none; 'pcache link add PATH URL' adds one");
  for (size_t i = 0; i < status.links.size(); ++i) {
    const std::optional<pb::Backlog>& backlog = status.link_backlogs[i];
    Print("link         {}: {}{}", status.links[i].path(), Describe(status.links[i], status.map),
          backlog && !IsEmpty(*backlog) ? "; pending " + Summarise(*backlog) : "");
    const auto origin = status.origins.find(status.links[i].id());
    if (origin == status.origins.end()) continue;
    if (!origin->second.reachable()) {
      Print("             ITS ORIGIN FAILED the last request {}", origin->second.last_error());
    }
    PrintPreconditions(origin->second);
  }
}

void PrintClusterStatus(const ClusterSnapshot& status, const connect::Target& target) {
  if (status.reachable) {
    Print("cluster      {}, TLS {}{}", status.map.name(), TlsSummary(EncryptionOf(status.map)),
          status.map.closing() ? ", SHUTTING DOWN" : "");
  } else {
    Print("cluster      {}, UNREACHABLE; this is what the mount last heard", status.map.name());
  }
  if (status.map.has_key()) {
    const pb::Key& key = status.map.key();
    Print("key          {}, for {}{}", key.name(), key.path(),
          key.read_only() ? ", read-only" : "");
  }
  if (status.daemon) {
    const WorkerId worker = target.cluster->worker();
    Print("mount        {} (pid {}) shows {}, through {}", status.daemon->mount().directory(),
          status.daemon->pid(), target.cluster->root(),
          worker == 0 ? "no local worker" : "worker " + cluster::FormatWorkerId(worker));
    PrintPassthrough(status.daemon->mount());
    Print("state        {}", status.daemon->state());
  }
  PrintMasters(status);
  PrintWorkers(status.workers);
  PrintTransports(status);
  PrintLinks(status);
  if (status.pending) PrintPending(*status.pending, target.mount);
  if (status.cluster && status.cluster->stripes_short_of_copies() > 0) {
    Print("copies       {} of {} not yet persisted are SHORT OF COPIES",
          status.cluster->stripes_short_of_copies(),
          Count(status.cluster->dirty_stripes(), "stripe"));
  }
  if (status.master) PrintIncidents(*status.master, target.mount);
  if (status.master && status.store_measured) PrintMeasures(*status.master);
  for (const auto& [part, error] : status.errors) Print("unknown      {}: {}", part, error);
}

}  // namespace

Status ShowClusterStatus(const Arguments& arguments, connect::MountTable table,
                         const connect::Target& target) {
  const auto session = Session::Open(std::move(table), target);
  // A mount remembers the cluster, and has a state of its own to show.
  if (!session && !target.cluster->has_map()) return std::unexpected(session.error());

  if (session && !arguments.operands.empty()) {
    // A mistyped path is an error, where a store that does not answer is only something to report.
    const auto scope = Impatiently([&] { return StatusScope(**session, arguments); });
    if (!scope && !Is(scope, Code::kUnreachable) && !Is(scope, Code::kUnavailable)) {
      return std::unexpected(scope.error());
    }
  }

  const ClusterSnapshot status =
      PCACHE_TRY(SurveyCluster(session ? session->get() : nullptr, arguments, target));
  if (arguments.IsOn("json")) {
    PrintLine(ClusterStatusJson(status, target).Render());
  } else {
    PrintClusterStatus(status, target);
  }
  if (!session) return std::unexpected(session.error());
  return {};
}

}  // namespace pcache::cli
