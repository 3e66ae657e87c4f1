#include "cli/daemon/node.h"

#include "base/log.h"
#include "cli/backlog.h"
#include "master/job_table.h"
#include "origin/open.h"
#include "rpc/master_methods.h"
#include "store/rocks_store.h"

namespace pcache::cli {

Result<std::shared_ptr<origin::Origin>> OpenOrigin(const pb::NodeSettings& settings) {
  const pb::Link& link = settings.link();
  return origin::Open({.url = link.url(),
                       .endpoint = link.endpoint(),
                       .region = link.region(),
                       .credentials = link.credentials(),
                       .addressing = link.addressing(),
                       .provider = link.provider()},
                      MemoryShares(settings.memory_bytes()).origin);
}

Result<std::unique_ptr<Node>> Node::Start(StateDirectory& state, const pb::NodeSettings& settings,
                                          std::shared_ptr<origin::Origin> origin,
                                          rpc::Dispatcher& dispatcher) {
  const MemoryShares memory(settings.memory_bytes());
  const origin::Resolver origins = [origin = std::move(origin)](LinkId) { return origin; };
  const std::vector<std::string> caches(settings.cache_directories().begin(),
                                        settings.cache_directories().end());
  for (const std::string& cache : caches) PCACHE_TRY(state.PrepareCache(cache));

  std::unique_ptr<Node> node(new Node(state, settings));
  node->store_ = PCACHE_TRY(store::OpenRocksStore(StorePath(state.path()), memory.store));
  master::ServeJobTable(*node->store_, dispatcher);
  node->master_ = PCACHE_TRY(master::Start({.link = settings.link(), .memory_bytes = memory.master},
                                           *node->store_, origins, dispatcher));
  node->worker_ = PCACHE_TRY(worker::Start({.cache_directories = caches,
                                            .cache_bytes = settings.cache_bytes(),
                                            .memory_bytes = memory.worker,
                                            .verify_always = settings.verify_always()},
                                           origins, dispatcher));
  node->client_ =
      PCACHE_TRY(client::Connect(dispatcher, dispatcher, {.memory_bytes = memory.client}));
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
  const pb::Backlog backlog = PCACHE_TRY(client_->GetBacklog(client_->root(), {}));
  if (!IsEmpty(backlog)) {
    LogWarning("stopping with {} to persist at the next start", Summarise(backlog));
    return {};
  }
  const pb::MasterStatus status = PCACHE_TRY(client_->master().Call(rpc::kMasterStatus, {}));
  if (!status.cache_only().empty()) return {};
  PCACHE_TRY(store_->Sync());
  settings_.set_drained(true);
  return state_.Save(settings_);
}

}  // namespace pcache::cli
