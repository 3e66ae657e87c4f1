#include "cli/daemon/node.h"

#include <algorithm>

#include "base/log.h"
#include "base/slash_path.h"
#include "cli/backlog.h"
#include "cli/daemon/link_origins.h"
#include "connect/state_layout.h"
#include "master/datasets/table.h"
#include "master/job_table.h"
#include "master/meta/dump.h"
#include "origin/open.h"
#include "rpc/master_methods.h"
#include "rpc/worker_methods.h"
#include "store/rebased_store.h"
#include "store/rocks_store.h"

namespace pcache::cli {
namespace {

// Whether anything has its only copy in the cache.
Result<bool> DependsOnCache(rpc::Channel& master) {
  const pb::MasterStatus status = PCACHE_TRY(master.Call(rpc::kMasterStatus, {}));
  pb::BacklogRequest everything;
  everything.mutable_node()->set_ino(status.link().id());
  const pb::Backlog backlog = PCACHE_TRY(master.Call(rpc::kBacklog, everything));
  return !IsEmpty(backlog) || backlog.cache_only() > 0 || !status.cache_only().empty();
}

// Upkeep gives up on the writes that the worker does not have, so a cache directory that was merely
// forgotten, or whose disk is not mounted yet, must stop the start before that.
Status CheckNothingStranded(const StateDirectory& state, const std::vector<std::string>& caches,
                            rpc::Channel& master) {
  const std::optional<pb::NodeSettings> previous = PCACHE_TRY(state.Load());
  if (!previous || previous->drained()) return {};
  for (const std::string& disk : previous->disk_directories()) {
    const bool omitted = std::ranges::count(caches, disk) == 0;
    const bool absent = access(disk.c_str(), F_OK) != 0 && !IsAtOrUnder(disk, state.path());
    if ((!omitted && !absent) || !PCACHE_TRY(DependsOnCache(master))) continue;
    return Fail(
        Code::kNotFound,
        "the last run's cache directory {0} may hold writes that are not in the origin; {1}", disk,
        omitted ? "give it with --cache-dir too, until a 'pcache umount' has succeeded"
                : "it is missing: mount its disk or, if that is lost, create it empty");
  }
  return {};
}

}  // namespace

Result<std::string> EffectiveEndpoint(const pb::Link& link) {
  return origin::EffectiveEndpoint(AddressOf(link));
}

Result<std::shared_ptr<origin::Origin>> OpenOrigin(const pb::NodeSettings& settings) {
  return origin::Open(AddressOf(settings.link()), MemoryShares(settings.memory_bytes()).origin);
}

Result<std::unique_ptr<Node>> Node::Start(StateDirectory& state, const pb::NodeSettings& settings,
                                          std::shared_ptr<origin::Origin> origin,
                                          rpc::Dispatcher& dispatcher, client::Legacy* legacy) {
  const MemoryShares memory(settings.memory_bytes());
  const origin::Resolver origins = [origin = std::move(origin)](LinkId) { return origin; };
  const std::vector<std::string> caches(settings.cache_directories().begin(),
                                        settings.cache_directories().end());

  std::unique_ptr<Node> node(new Node(state, settings));
  node->store_ = PCACHE_TRY(store::Rebased(
      PCACHE_TRY(store::OpenRocksStore(connect::StorePath(state.path()), memory.store))));
  node->dumps_ =
      master::ServeDumps([store = node->store_](const std::string&) { return store; }, dispatcher);
  master::ServeJobTable(*node->store_, dispatcher);
  node->master_ = PCACHE_TRY(master::Start(
      {.link = settings.link(),
       .memory_bytes = memory.master,
       .inherited_leases = legacy != nullptr ? legacy->leases() : std::vector<LeaseId>()},
      *node->store_, origins, dispatcher));
  master::ServeDatasetTable(*node->master_, dispatcher);
  PCACHE_TRY(CheckNothingStranded(state, caches, dispatcher));
  for (const std::string& cache : caches) PCACHE_TRY(state.PrepareCache(cache));
  node->worker_ = PCACHE_TRY(worker::Start({.cache_directories = caches,
                                            .cache_bytes = settings.cache_bytes(),
                                            .memory_bytes = memory.worker,
                                            .verify_always = settings.verify_always()},
                                           origins, dispatcher));
  node->client_ = PCACHE_TRY(
      client::Connect(dispatcher, dispatcher, {.memory_bytes = memory.client, .legacy = legacy}));
  node->upkeep_ = PCACHE_TRY(jobs::StartUpkeep(*node->client_, origins));
  return node;
}

Node::~Node() {
  upkeep_.reset();
  client_.reset();
  worker_.reset();
  master_.reset();
  if (!store_) return;
  if (const Status synced = store_->Sync(); !synced) {
    LogError("cannot sync the store: {}", synced.error().message);
  }
}

Status Node::RecordStart() {
  settings_.set_drained(false);
  settings_.clear_disk_directories();
  const pb::WorkerStatus cache_status = PCACHE_TRY(client_->worker().Call(rpc::kWorkerStatus, {}));
  for (const pb::WorkerStatus::Disk& disk : cache_status.disks()) {
    if (!disk.memory()) settings_.add_disk_directories(disk.path());
  }
  PCACHE_TRY(state_.Save(settings_));
  for (const std::string& cache : settings_.cache_directories()) {
    // A failing disk is the worker's to set aside, and no reason to refuse the mount.
    if (const Status claimed = state_.ClaimCache(cache); !claimed) {
      LogWarning("{}", claimed.error().message);
    }
  }
  return {};
}

Status Node::RecordStop() {
  if (PCACHE_TRY(DependsOnCache(client_->master()))) return {};
  PCACHE_TRY(store_->Sync());
  settings_.set_drained(true);
  return state_.Save(settings_);
}

}  // namespace pcache::cli
