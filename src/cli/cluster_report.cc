#include "cli/cluster_report.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "cli/status_report.h"
#include "cli/transport_report.h"
#include "cli/units.h"
#include "cluster/fan_out.h"
#include "connect/addresses.h"
#include "rpc/daemon_methods.h"
#include "rpc/master_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::cli {
namespace {

constexpr size_t kWorkersAskedAtOnce = 128;

uint32_t CopiesInEffect(const pb::Link& link, const pb::ClusterMap& map) {
  return link.copies() != 0 ? link.copies() : map.default_copies();
}

void AddOrigin(pb::DaemonStatus::Origin& sum, const pb::DaemonStatus::Origin& seen,
               std::string_view host) {
  if (!seen.reachable()) {
    sum.set_reachable(false);
    sum.set_last_error(fmt::format("from {}: {}", host, seen.last_error()));
  }
  sum.set_preconditions(std::max(sum.preconditions(), seen.preconditions()));
  sum.set_requests(sum.requests() + seen.requests());
  sum.set_retries(sum.retries() + seen.retries());
  sum.set_bytes_read(sum.bytes_read() + seen.bytes_read());
  sum.set_bytes_written(sum.bytes_written() + seen.bytes_written());
}

Json WorkerJson(const WorkerReport& report) {
  const pb::Worker& worker = report.worker;
  Json json = Json::Object();
  json.Set("id", cluster::FormatWorkerId(worker.id()))
      .Set("host", worker.host())
      .Set("rack", worker.rack())
      .Set("addresses", ToJson(worker.addresses()))
      .Set("up", worker.up())
      .Set("state", StateOf(worker))
      .Set("capacity_bytes", worker.capacity_bytes())
      .Set("error", report.error);
  if (report.cache) {
    json.Set("cache", ToJson(*report.cache)
                          .Set("peer_bytes", report.cache->peer_bytes())
                          .Set("served_bytes", report.cache->served_bytes())
                          .Set("hedged_reads", report.cache->hedged_reads())
                          .Set("extra_replicas", report.cache->extra_replicas()));
    json.Set("transport", ToJson(report.cache->transport()));
  }
  return json;
}

}  // namespace

Result<std::vector<WorkerReport>> AskWorkers(const pb::ClusterMap& map,
                                             const pb::ClusterAccess& access) {
  std::vector<WorkerReport> reports;
  for (const pb::Worker& worker : map.workers()) reports.push_back({.worker = worker});
  if (map.has_key()) return reports;

  cluster::FanOut calls("ask", kWorkersAskedAtOnce);
  PCACHE_TRY(calls.Run(reports.size(), [&](size_t index) -> Status {
    WorkerReport& report = reports[index];
    if (!report.worker.up()) return {};
    const auto& addresses = report.worker.addresses();
    const auto channel =
        rpc::Dial({addresses.begin(), addresses.end()}, connect::DialOptionsOf(access));
    auto status = Impatiently([&] { return channel->Call(rpc::kWorkerStatus, {}); });
    if (status) {
      report.cache = *std::move(status);
    } else {
      report.error = status.error().message;
    }
    return {};
  }));
  return reports;
}

Result<OriginReports> AskAboutOrigins(const pb::ClusterMap& map, const pb::ClusterAccess& access) {
  OriginReports reports;
  if (map.has_key()) return reports;
  for (const pb::Link& link : map.links()) reports[link.id()].set_reachable(true);

  struct Server {
    std::string host;
    std::vector<std::string> addresses;
  };
  std::vector<Server> servers;
  std::set<uint64_t> ids;  // One process may have both roles.
  const auto add = [&](const auto& server) {
    if (!server.up() || !ids.insert(server.id()).second) return;
    servers.push_back({server.host(), {server.addresses().begin(), server.addresses().end()}});
  };
  std::ranges::for_each(map.masters(), add);
  std::ranges::for_each(map.workers(), add);

  std::mutex mutex;
  cluster::FanOut calls("ask", kWorkersAskedAtOnce);
  PCACHE_TRY(calls.Run(servers.size(), [&](size_t index) -> Status {
    const auto channel = rpc::Dial(servers[index].addresses, connect::DialOptionsOf(access));
    const auto status = Impatiently([&] { return channel->Call(rpc::kOriginStatus, {}); });
    if (!status) return {};  // The other parts of a report name the servers that are silent.
    const std::scoped_lock lock(mutex);
    for (const auto& [link, seen] : status->links()) {
      if (reports.contains(link)) AddOrigin(reports[link], seen, servers[index].host);
    }
    return {};
  }));
  return reports;
}

std::string_view StateOf(const pb::Worker& worker) {
  if (worker.drain() == pb::Worker::DRAINED) return "drained";
  if (!worker.up()) return "down";
  return worker.drain() == pb::Worker::DRAINING ? "draining" : "up";
}

std::string NameOf(const pb::Worker& worker) {
  return fmt::format("{} ({})", cluster::FormatWorkerId(worker.id()), worker.host());
}

Json ToJson(const google::protobuf::RepeatedPtrField<std::string>& texts) {
  Json json = Json::Array();
  for (const std::string& text : texts) json.Append(text);
  return json;
}

Json ToJson(std::span<const WorkerReport> workers) {
  Json json = Json::Array();
  for (const WorkerReport& report : workers) json.Append(WorkerJson(report));
  return json;
}

Json ToJson(const pb::Link& link, const pb::ClusterMap& map) {
  Json json = Json::Object();
  json.Set("path", link.path())
      .Set("url", link.url())
      .Set("id", fmt::format("{:016x}", link.id()))
      .Set("endpoint", link.endpoint())
      .Set("region", link.region())
      .Set("credentials", link.credentials())
      .Set("copies", CopiesInEffect(link, map))
      .Set("store", link.store())
      .Set("read_only", link.read_only())
      .Set("write_through", link.write_through())
      .Set("refresh_ns", link.refresh_ns())
      .Set("upload_delay_ns", link.upload_delay_ns())
      .Set("trash_ns", link.trash_ns())
      .Set("auto_warm", link.auto_warm())
      .Set("markers", ToJson(link.markers()))
      .Set("uid", link.uid())
      .Set("gid", link.gid())
      .Set("umask", link.umask());
  return json;
}

std::string Describe(const pb::Link& link, const pb::ClusterMap& map) {
  std::string text = link.url();
  if (!link.endpoint().empty()) text += " at " + link.endpoint();
  if (!text.empty()) text += ", ";
  text += link.read_only() ? "read-only" : Count(CopiesInEffect(link, map), "copy");
  if (link.write_through()) text += ", write-through";
  if (link.trash_ns() > 0) text += ", trash for " + FormatDuration(Duration(link.trash_ns()));
  if (link.auto_warm()) text += ", auto-warm";
  if (!link.credentials().empty()) text += ", credentials " + link.credentials();
  if (!link.store().empty()) text += ", metadata in " + link.store();
  return text;
}

std::vector<pb::Link> LinksOf(const pb::ClusterMap& map) {
  std::vector<pb::Link> links(map.links().begin(), map.links().end());
  std::ranges::sort(links, {}, [](const pb::Link& link) { return link.path(); });
  return links;
}

Result<std::vector<pb::Link>> LinksOf(const connect::Connection& connection) {
  if (connection.is_cluster()) return LinksOf(connection.view().map()->message());
  return std::vector{PCACHE_TRY(connection.master().Call(rpc::kMasterStatus, {})).link()};
}

}  // namespace pcache::cli
