#include "dashboard/metrics.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/cancel.h"
#include "dashboard/exposition.h"
#include "dashboard/overview.h"
#include "rpc/cluster_methods.h"
#include "rpc/daemon_methods.h"
#include "rpc/rdma/fabric.h"
#include "rpc/worker_methods.h"

namespace pcache::dashboard {
namespace {

using Labels = Exposition::Labels;

double SecondsOf(timeval time) {
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_usec) / 1e6);
}

// Under the names that Prometheus's own libraries use.
void AddResources(Exposition& out) {
  if (rusage usage{}; getrusage(RUSAGE_SELF, &usage) == 0) {
    out.Add("process_cpu_seconds_total", "Processor time used",
            SecondsOf(usage.ru_utime) + SecondsOf(usage.ru_stime));
  }
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  if (std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages) {
    out.Add("process_resident_memory_bytes", "Memory in use", resident_pages * getpagesize());
  }
  std::error_code error;
  size_t descriptors = 0;
  for (std::filesystem::directory_iterator each("/proc/self/fd", error);
       !error && each != std::filesystem::directory_iterator(); each.increment(error)) {
    ++descriptors;
  }
  if (!error) out.Add("process_open_fds", "Open descriptors", descriptors);
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    out.Add("process_max_fds", "The limit on open descriptors", limit.rlim_cur);
  }
}

void AddCache(Exposition& out, const pb::WorkerStatus& cache) {
  out.Add("pcache_cache_capacity_bytes", "The cap on the cache", cache.capacity_bytes());
  out.Add("pcache_cache_used_bytes", "What the cache holds", cache.used_bytes());
  out.Add("pcache_cache_dirty_bytes", "Held because the origin lacks it", cache.dirty_bytes());
  out.Add("pcache_cache_pinned_bytes", "Held because it is pinned", cache.pinned_bytes());
  out.Add("pcache_cache_hit_bytes_total", "Read, and found cached", cache.hit_bytes());
  out.Add("pcache_cache_miss_bytes_total", "Read, and not found cached", cache.miss_bytes());
  out.Add("pcache_cache_fetched_bytes_total", "Fetched to fill the cache", cache.fetched_bytes(),
          {{"from", "origin"}});
  out.Add("pcache_cache_fetched_bytes_total", {}, cache.peer_bytes(), {{"from", "peer"}});
  out.Add("pcache_cache_served_bytes_total", "Read by other nodes", cache.served_bytes());
  out.Add("pcache_cache_evicted_bytes_total", "Evicted", cache.evicted_bytes());
  out.Add("pcache_disk_direct_bytes_total", "Read past the page cache", cache.direct_bytes());
  out.Add("pcache_disk_ring_bytes_total", "Read in batches, by io_uring", cache.ring_bytes());
  out.Add("pcache_cache_corrupt_blocks_total", "Blocks that failed their checksum",
          cache.corrupt_blocks());
  uint64_t on_disks = 0;
  for (const pb::WorkerStatus::Disk& disk : cache.disks()) {
    if (!disk.memory() && disk.failure().empty()) on_disks += disk.capacity_bytes();
    out.Add("pcache_disk_healthy", "0 if the cache directory has been set aside",
            disk.failure().empty(), {{"disk", disk.path()}});
  }
  out.Add("pcache_cache_disk_capacity_bytes", "The part of the cap that is on working disks",
          on_disks);
}

void AddTransport(Exposition& out, const pb::TransportStatus& status) {
  out.Add("pcache_rdma_devices", "RDMA devices that are open", status.devices_size());
  out.Add("pcache_rdma_in_use", "0 if large payloads go by TCP", rpc::UsesRdma(status));
  out.Add("pcache_rdma_fallbacks_total", "Payloads that RDMA failed to carry", status.fallbacks());
  for (const auto& [transport, direction, bytes] :
       {std::tuple("rdma", "sent", status.rdma_sent_bytes()),
        {"rdma", "received", status.rdma_received_bytes()},
        {"tcp", "sent", status.tcp_sent_bytes()},
        {"tcp", "received", status.tcp_received_bytes()}}) {
    out.Add("pcache_transport_bytes_total", "File data that crossed the network", bytes,
            {{"transport", transport}, {"direction", direction}});
  }
}

void AddMount(Exposition& out, const pb::DaemonStatus::Mount& mount) {
  out.Add("pcache_mount_requests_total", "Requests from the kernel", mount.requests());
  out.Add("pcache_mount_open_files", "Files open through the mount", mount.open_files());
  out.Add("pcache_mount_passthrough", "1 if passthrough can be used", mount.passthrough());
  out.Add("pcache_mount_passthrough_opens_total", "Opens that used passthrough",
          mount.passthrough_opens());
}

void AddOrigins(Exposition& out, const Process& process) {
  const auto map = process.view != nullptr ? process.view->map() : nullptr;
  const pb::OriginStatus status = process.origins();
  for (const auto& [id, origin] : status.links()) {
    const pb::Link* link = map ? map->FindLink(id) : nullptr;
    if (map && link == nullptr) continue;  // It has been removed.
    const Labels labels = {{"link", link != nullptr ? link->path() : "/"}};
    out.Add("pcache_origin_reachable", "0 if the last request failed", origin.reachable(), labels);
    out.Add("pcache_origin_requests_total", "Requests sent", origin.requests(), labels);
    out.Add("pcache_origin_retries_total", "Requests sent again", origin.retries(), labels);
    out.Add("pcache_origin_read_bytes_total", "Downloaded", origin.bytes_read(), labels);
    out.Add("pcache_origin_written_bytes_total", "Uploaded", origin.bytes_written(), labels);
  }
}

void AddBacklog(Exposition& out, const std::string& link, const pb::Backlog& backlog) {
  const Labels labels = {{"link", link}};
  out.Add("pcache_pending_bytes", "Bytes that await upload", backlog.bytes(), labels);
  out.Add("pcache_pending_changes", "Changes that await upload", backlog.operations(), labels);
  out.Add("pcache_pending_failing_changes", "Of those, the ones whose last try failed",
          backlog.failing(), labels);
  out.Add("pcache_withheld_changes", "Changes that cannot be uploaded until someone acts",
          backlog.withheld(), labels);
  out.Add("pcache_cache_only_files", "Files that are held and never uploaded", backlog.cache_only(),
          labels);
  out.Add("pcache_unavailable_files", "Unpersisted files whose bytes no running worker has",
          backlog.lost(), labels);
}

void AddIncidents(Exposition& out, const std::string& link, const pb::MasterStatus& status) {
  for (const auto& [kind, name] : {std::pair(pb::Incident::CONFLICT, "conflict"),
                                   {pb::Incident::ROLLED_BACK, "rolled_back"},
                                   {pb::Incident::LOST, "lost"},
                                   {pb::Incident::HIDDEN_KEY, "hidden_key"}}) {
    out.Add("pcache_incidents", "Incidents that nobody has cleared",
            std::ranges::count(status.incidents(), kind, &pb::Incident::kind),
            {{"link", link}, {"kind", name}});
  }
}

void AddOverview(Exposition& out, const Overview& overview) {
  for (const auto& [link, backlog, status] : overview.links) {
    if (status) AddIncidents(out, link.path(), *status);
    if (backlog) AddBacklog(out, link.path(), *backlog);
  }
  for (const bool up : {true, false}) {
    out.Add("pcache_workers", "Workers that the cluster knows",
            std::ranges::count(overview.workers, up, [](auto& each) { return each.worker.up(); }),
            {{"state", up ? "up" : "down"}});
  }
  if (overview.jobs) {
    for (const auto& [state, name] : {std::pair(pb::Job::QUEUED, "queued"),
                                      {pb::Job::RUNNING, "running"},
                                      {pb::Job::FAILED, "failed"}}) {
      out.Add("pcache_jobs", "Jobs on record",
              std::ranges::count(overview.jobs->jobs(), state, &pb::Job::state), {{"state", name}});
    }
  }
}

void AddCluster(Exposition& out, const pb::ClusterStatus& status) {
  out.Add("pcache_stripes_short_of_copies", "Unpersisted stripes with too few copies",
          status.stripes_short_of_copies());
  for (const pb::StoreStatus& store : status.stores()) {
    const Labels labels = {{"store", store.url().empty() ? "embedded" : store.url()}};
    out.Add("pcache_store_reachable", "0 if it did not answer", store.error().empty(), labels);
    if (store.quota_bytes() == 0) continue;
    out.Add("pcache_store_used_bytes", "What etcd holds", store.used_bytes(), labels);
    out.Add("pcache_store_quota_bytes", "What etcd may hold", store.quota_bytes(), labels);
  }
}

// Returns how many parts did not answer.
size_t AddMaster(Exposition& out, const Process& process) {
  if (process.view != nullptr) {
    const auto status =
        AnswerWithin(kPatience, [&] { return process.master->Call(rpc::kClusterStatus, {}); });
    const bool leads = status && status->leader() == process.id;
    out.Add("pcache_master_leader", "1 on the master that leads the cluster", leads);
    if (!leads) return status ? 0 : 1;
    AddCluster(out, *status);
  }
  const Overview overview = TakeOverview(process, Detail::kMasterOnly);
  AddOverview(out, overview);
  return overview.errors.size();
}

}  // namespace

std::string RenderMetrics(const Process& process) {
  Exposition out;
  for (const auto& [role, plays] : {std::pair("master", process.master != nullptr),
                                    {"worker", process.worker != nullptr},
                                    {"mount", process.mount != nullptr},
                                    {"gateway", process.gateway != nullptr}}) {
    if (!plays) continue;
    out.Add("pcache_role_info", "1 for each role that the process plays", 1,
            {{"role", role}, {"version", process.version}});
  }
  AddResources(out);
  size_t unanswered = process.master != nullptr ? AddMaster(out, process) : 0;
  if (process.worker != nullptr) {
    const auto cache = process.worker->Call(rpc::kWorkerStatus, {});
    if (cache) AddCache(out, *cache);
    unanswered += cache ? 0 : 1;
  }
  if (process.mount != nullptr) {
    const auto daemon = process.mount->Call(rpc::kDaemonStatus, {});
    if (daemon) AddMount(out, daemon->mount());
    unanswered += daemon ? 0 : 1;
  }
  if (process.view != nullptr) AddTransport(out, process.view->transport());
  if (process.origins) AddOrigins(out, process);
  if (process.gateway != nullptr) {
    out.AddHistograms("pcache_gateway_request_seconds", "Time to answer S3 requests",
                      process.gateway->Collect());
  }
  out.Add("pcache_unanswered_parts", "Parts that gave this scrape no figures", unanswered);
  return out.Render();
}

}  // namespace pcache::dashboard
