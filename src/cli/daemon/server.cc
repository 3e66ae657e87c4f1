#include "cli/daemon/server.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/environment.h"
#include "base/hash.h"
#include "base/log.h"
#include "cli/daemon/http_door.h"
#include "cli/daemon/identity.h"
#include "cli/daemon/leader_jobs.h"
#include "cli/daemon/link_origins.h"
#include "cli/daemon/state_directory.h"
#include "cli/sync/remote.h"
#include "connect/state_layout.h"
#include "jobs/cluster/cluster_jobs.h"
#include "jobs/sync/sync_job.h"
#include "master/cluster/cluster_master.h"
#include "rpc/cluster_methods.h"
#include "rpc/daemon_methods.h"
#include "rpc/rdma/fabric.h"
#include "rpc/tracer.h"
#include "rpc/worker_methods.h"
#include "store/rebased_store.h"
#include "store/rocks_store.h"
#include "store/synced_store.h"
#include "worker/cluster/member.h"

namespace pcache::cli {
namespace {

constexpr Duration kElectionTime = 15s;
constexpr Duration kMasterWaitPause = 250ms;
// For each step of a stop that talks to the masters, which may all be gone.
constexpr Duration kFarewellTime = 2s;

// How a server's --memory is divided. A role that it lacks leaves more for the other.
struct ServerShares {
  explicit ServerShares(const ServerPlan& plan) {
    const uint64_t part = plan.memory_bytes / (10 + (plan.master ? 4 : 0) + (plan.worker ? 6 : 0));
    store = part * 2;
    master = part * 2;
    jobs = part;
    origin = part * 3;
    fabric = plan.rdma.MayFindDevices() ? part * 3 / 2 : 0;
    transport = (part * 3) - fabric;
    worker = part * 6;
  }

  uint64_t store;
  uint64_t master;
  uint64_t jobs;
  uint64_t origin;
  uint64_t fabric;
  uint64_t transport;
  uint64_t worker;
};

template <typename Step>
void Briefly(const Step& step) {
  const CancelScope hurry([deadline = Now() + kFarewellTime] { return Now() > deadline; });
  step();
}

class RunningServer final : public Server {
 public:
  explicit RunningServer(ServerPlan plan) : plan_(std::move(plan)) {}

  ~RunningServer() override {
    stopping_ = true;
    http_.Close();
    if (joined_) Briefly([this] { Leave(); });
    if (standing_) Briefly([this] { master_->Withdraw(); });
    server_.reset();
    Briefly([this] { executor_.reset(); });
  }
  RunningServer(const RunningServer&) = delete;
  RunningServer& operator=(const RunningServer&) = delete;

  Status Start() {
    Result<Identity> known = LoadIdentity(plan_.state);
    identity_ = Is(known, Code::kNotFound) ? Identity{std::max<WorkerId>(Random64(), 1)}
                                           : PCACHE_TRY(std::move(known));
    // Before the sockets are bound, since callers would wait on them while a large store loads.
    const auto store = plan_.master ? PCACHE_TRY(OpenStore(plan_.etcd.url)) : nullptr;
    auto listeners =
        PCACHE_TRY(rpc::Bind(plan_.listen, plan_.worker ? connect::SocketPath(plan_.state) : ""));
    PCACHE_TRY(http_.Bind(plan_.http));
    addresses_ = PCACHE_TRY(AdvertisedAddresses(listeners->addresses(), plan_.advertise));

    if (plan_.master) PCACHE_TRY(StartMaster(store));
    PCACHE_TRY(ConnectView());
    PCACHE_TRY(AdoptCluster());
    if (plan_.worker) PCACHE_TRY(StartWorker());
    PCACHE_TRY(Serve(std::move(listeners)));
    if (plan_.master) {
      standing_ = true;
      PCACHE_TRY(master_->Stand([this](LeaseId term) {
        return StartLeaderJobs(*view_, {.lease = [term] { return term; },
                                        .origins = origins_.ResolverFor(*view_),
                                        .scratch_directory = plan_.state,
                                        .memory_bytes = memory_.jobs,
                                        .sync = SyncHostOf(view_.get(), memory_.origin)});
      }));
    }
    if (plan_.worker) PCACHE_TRY(Join());
    http_.Open({.id = identity_.id,
                .master = plan_.master ? &master_methods_ : nullptr,
                .worker = plan_.worker ? &worker_methods_ : nullptr,
                .view = view_.get(),
                .secret = plan_.secret,
                .origins = [this] { return origins_.Report(); }});
    return {};
  }

  [[nodiscard]] std::string cluster_name() const override { return identity_.cluster; }
  [[nodiscard]] std::vector<std::string> addresses() const override { return addresses_; }
  [[nodiscard]] std::string http_url() const override { return http_.url(); }
  [[nodiscard]] WorkerId id() const override { return identity_.id; }

  [[nodiscard]] bool told_to_stop() const override {
    // A worker that has been drained and forgotten has nothing more to do.
    return told_to_stop_ || (!plan_.master && view_->map()->FindWorker(identity_.id) == nullptr);
  }

  Status Resign() override {
    if (!plan_.master) return Fail(Code::kInvalid, "the server in {} is not a master", plan_.state);
    const auto map = PCACHE_TRY(view_->Refresh());
    const auto is_other = [this](const pb::Master& master) {
      return master.up() && master.id() != identity_.id;
    };
    if (std::ranges::none_of(map->message().masters(), is_other)) return {};
    if (standing_.exchange(false)) master_->Withdraw();
    for (const Instant deadline = Now() + kElectionTime; Now() < deadline;) {
      const WorkerId leader = PCACHE_TRY(view_->master().Call(rpc::kClusterStatus, {})).leader();
      if (leader != 0 && leader != identity_.id) return {};
      PCACHE_TRY(SleepFor(kMasterWaitPause));
    }
    return Fail(Code::kUnavailable, "no other master has taken the lead");
  }

 private:
  Result<std::shared_ptr<store::Store>> OpenStore(const std::string& url) const {
    if (url.empty()) {
      return store::Rebased(std::make_shared<store::SyncedStore>(
          PCACHE_TRY(store::OpenRocksStore(connect::StorePath(plan_.state), memory_.store))));
    }
    store::EtcdOptions options = plan_.etcd;
    options.url = url;
    options.scratch_directory = fmt::format("{}/mirror-{:016x}", plan_.state, Hash64(url));
    options.memory_bytes = memory_.store;
    return store::Rebased(PCACHE_TRY(store::OpenEtcdStore(options)));
  }

  Status StartMaster(const std::shared_ptr<store::Store>& store) {
    master::ClusterOptions options{
        .secret = plan_.secret,
        .tls = plan_.tls,
        .store_url = plan_.etcd.url,
        .memory_bytes = memory_.master,
        .lease_ttl = plan_.lease_ttl,
        .open_origin = [this](const pb::Link& link) { return origins_.Open(link); },
        .open_store = [this](const std::string& url) { return OpenStore(url); }};
    options.self.set_id(identity_.id);
    options.self.set_host(ThisHostName());
    options.self.set_tls(plan_.tls);
    options.self.mutable_addresses()->Add(addresses_.begin(), addresses_.end());
    master_ = PCACHE_TRY(master::StartClusterMaster(options, store, master_methods_));
    return {};
  }

  Status ConnectView() {
    const cluster::ViewOptions options{
        .masters = plan_.cluster,
        .dial = {.credential = {.secret = plan_.secret},
                 .cluster = plan_.worker ? identity_.cluster : "",
                 .require_tls = plan_.tls,
                 .fabric = fabric_},
        .own_master = {identity_.id, plan_.master ? &master_methods_ : nullptr}};
    for (bool warned = false;; warned = true) {
      Result<std::unique_ptr<cluster::View>> view = cluster::Connect(options);
      if (!Is(view, Code::kUnreachable)) {
        view_ = PCACHE_TRY(std::move(view));
        return {};
      }
      if (!warned) LogWarning("waiting for a master: {}", view.error().message);
      PCACHE_TRY(SleepFor(kMasterWaitPause));
    }
  }

  Status AdoptCluster() {
    const auto map = view_->map();
    const std::string& name = map->message().name();
    if (!identity_.cluster.empty() && identity_.cluster != name) {
      return Fail(Code::kInvalid,
                  "{} belongs to cluster {}, not to {}; give this server a new --state",
                  plan_.state, identity_.cluster, name);
    }
    for (const pb::Master& master : map->message().masters()) {
      if (!master.up() || master.id() == identity_.id || IsLoopback(master.addresses(0))) continue;
      if (!std::ranges::all_of(addresses_, IsLoopback)) break;
      return Fail(Code::kInvalid,
                  "the master at {} could not reach {}; give --listen an address of this node",
                  master.addresses(0), addresses_[0]);
    }
    identity_.cluster = name;
    return SaveIdentity(plan_.state, identity_);
  }

  Status StartWorker() {
    worker_ = PCACHE_TRY(worker::StartMember({.cache_directories = plan_.cache_directories,
                                              .cache_bytes = plan_.cache_bytes,
                                              .memory_bytes = memory_.worker,
                                              .verify_always = plan_.verify_always},
                                             {identity_.id, run_, plan_.secret}, *view_,
                                             origins_.ResolverFor(*view_), worker_methods_));
    executor_ = jobs::StartExecutor(*view_, identity_.id, origins_.ResolverFor(*view_),
                                    memory_.jobs, worker_methods_);
    sync_steps_ = jobs::ServeSyncSteps(SyncHostOf(view_.get(), memory_.origin), identity_.id,
                                       worker_methods_);
    return {};
  }

  Status Serve(std::unique_ptr<rpc::Listeners> listeners) {
    for (const rpc::Dispatcher* role : {&master_methods_, &worker_methods_}) {
      for (const auto& [method, route] : role->routes()) all_methods_.Add(method, route);
    }
    all_methods_.HandleForKeys(rpc::kPing, [this](const pb::Empty&) -> Result<pb::Worker> {
      if (stopping_) return Fail(Code::kUnreachable, "the server is stopping");
      pb::Worker self;
      self.set_id(identity_.id);
      self.set_run(run_);
      return self;
    });
    rpc::ServeTrace(all_methods_);
    all_methods_.Handle(rpc::kOriginStatus, [this](const pb::Empty&) -> Result<pb::OriginStatus> {
      return origins_.Report();
    });
    all_methods_.Handle(rpc::kStopServer, [this](const pb::Empty&) -> Result<pb::Empty> {
      told_to_stop_ = true;
      return {};
    });
    // Where the masters insist on TLS, so does every worker.
    tls_ = plan_.tls || view_->map()->message().tls();
    if (tls_) {
      fabric_->Forgo("TLS is on, and RDMA would send the bytes in the clear");
    } else if (plan_.worker) {
      fabric_->Start();
    }
    server_ = PCACHE_TRY(rpc::Serve(std::move(listeners),
                                    {.cluster = identity_.cluster,
                                     .secret = plan_.secret,
                                     .tls = tls_,
                                     .buffer_bytes = memory_.transport,
                                     .fabric = plan_.worker ? fabric_ : nullptr},
                                    all_methods_));
    return {};
  }

  Status Join() {
    pb::JoinRequest request;
    request.set_cluster(identity_.cluster);
    pb::Worker& self = *request.mutable_worker();
    self.set_id(identity_.id);
    self.set_run(run_);
    self.mutable_addresses()->Add(addresses_.begin(), addresses_.end());
    self.set_host(ThisHostName());
    self.set_rack(plan_.rack);
    self.set_tls(tls_);
    self.set_machine(cluster::ThisMachine());
    self.set_socket(connect::SocketPath(plan_.state));
    self.set_capacity_bytes(
        PCACHE_TRY(worker_methods_.Call(rpc::kWorkerStatus, {})).capacity_bytes());
    joined_ = true;
    PCACHE_TRY(view_->master().Call(rpc::kJoin, request));
    PCACHE_TRY(view_->Refresh());
    return {};
  }

  void Leave() {
    pb::ChangeWorkerRequest request;
    request.set_id(identity_.id);
    request.set_run(run_);
    request.set_action(pb::ChangeWorkerRequest::LEAVE);
    std::ignore = view_->master().Call(rpc::kChangeWorker, request);  // The leader would notice.
  }

  const ServerPlan plan_;
  const ServerShares memory_{plan_};
  const uint64_t run_ = Random64() | 1;
  Identity identity_;
  std::vector<std::string> addresses_;
  bool tls_ = false;
  std::atomic<bool> standing_ = false;
  bool joined_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> told_to_stop_ = false;

  // Each of these uses those above it.
  const std::shared_ptr<rpc::Fabric> fabric_ =
      std::make_shared<rpc::Fabric>(rpc::FabricOptions{plan_.rdma, memory_.fabric});
  LinkOrigins origins_{memory_.origin};
  rpc::Dispatcher master_methods_;
  std::unique_ptr<master::ClusterMaster> master_;
  std::unique_ptr<cluster::View> view_;
  rpc::Dispatcher worker_methods_;
  std::unique_ptr<worker::Worker> worker_;
  std::unique_ptr<jobs::Upkeep> executor_;
  std::unique_ptr<jobs::Upkeep> sync_steps_;
  rpc::Dispatcher all_methods_;
  std::unique_ptr<rpc::Server> server_;
  HttpDoor http_;
};

}  // namespace

Result<std::unique_ptr<Server>> StartServer(const ServerPlan& plan) {
  auto server = std::make_unique<RunningServer>(plan);
  PCACHE_TRY(server->Start());
  return server;
}

Result<WorkerId> WorkerOfState(const std::string& state) {
  return PCACHE_TRY(LoadIdentity(state)).id;
}

}  // namespace pcache::cli
