#include "master/cluster/cluster_master.h"

#include "base/cancel.h"
#include "base/log.h"
#include "base/slash_path.h"
#include "master/cluster/admin.h"
#include "master/cluster/chores.h"
#include "master/cluster/election.h"
#include "master/cluster/gate.h"
#include "master/cluster/membership.h"
#include "master/cluster/monitor.h"
#include "master/cluster/overview.h"
#include "master/datasets/table.h"
#include "master/job_table.h"
#include "master/meta/dump.h"
#include "rpc/care_methods.h"
#include "rpc/checkpoint_methods.h"
#include "rpc/cluster_methods.h"
#include "rpc/master_methods.h"
#include "store/prefixed_store.h"

namespace pcache::master {
namespace {

constexpr Duration kChoreInterval = 1s;
constexpr Duration kLongestClosing = 1min;
constexpr Duration kWithdrawalTime = 2s;

Result<pb::Empty> Done(Status status) {
  PCACHE_TRY(std::move(status));
  return pb::Empty();
}

// Runs a chore again and again, and logs its trouble only when that changes.
std::function<Duration()> Chore(std::string name, std::function<Status()> step) {
  return [name = std::move(name), step = std::move(step), last = std::string()]() mutable {
    const Status done = step();
    std::string trouble = done || Is(done, Code::kInterrupted) ? "" : done.error().message;
    if (!trouble.empty() && trouble != last) LogWarning("{}: {}", name, trouble);
    last = std::move(trouble);
    return kChoreInterval;
  };
}

class RunningClusterMaster final : public ClusterMaster {
 public:
  RunningClusterMaster(ClusterOptions options, const std::shared_ptr<store::Store>& store)
      : options_(std::move(options)),
        own_store_(store::NewPrefixedStore(store, "c")),
        links_(options_, store, registry_, leading_) {}

  Status Start(rpc::Dispatcher& dispatcher) {
    PCACHE_TRY(Found(registry_, options_.secret));
    ServeRegistry(dispatcher);
    ServeLinks(dispatcher);
    ServeJobTable(*own_store_, dispatcher, *options_.clock,
                  [this](std::string_view access_key) { return registry_.FindKey(access_key); });
    ServeDatasets(dispatcher);
    dumps_ = ServeDumps([this](const std::string& url) { return links_.StoreAt(url); }, dispatcher);
    follower_.emplace("registry", [this] { return registry_.Follow() ? 10ms : 250ms; });
    reconciler_.emplace("links", [this] {
      links_.Reconcile();
      return kChoreInterval;
    });
    return {};
  }

  [[nodiscard]] std::string cluster_name() const override { return registry_.cached()->map.name(); }

  Status Stand(Lead lead) override {
    pb::Master self = options_.self;
    self.set_up(true);
    PCACHE_TRY(PutMaster(registry_, self));
    election_.emplace(
        *own_store_, self.id(),
        [this, lead = std::move(lead)](LeaseId term) {
          return std::make_shared<Duties>(*this, lead, term);
        },
        leading_);
    return {};
  }

  void Withdraw() override {
    election_.reset();
    const CancelScope hurry([deadline = Now() + kWithdrawalTime] { return Now() > deadline; });
    std::ignore = PutMaster(registry_, options_.self);  // The next leader would notice anyway.
  }

 private:
  struct Duties {
    Duties(RunningClusterMaster& master, const Lead& lead, LeaseId term)
        : monitor(master.registry_, {.credential = {.secret = master.options_.secret},
                                     .cluster = master.cluster_name(),
                                     .require_tls = master.options_.tls}),
          tidying("tidying", Chore("tidying the cluster's records",
                                   [&master] {
                                     return TidyRegistry(master.registry_, master.links_,
                                                         master.now_ns());
                                   })),
          maintenance("store-care", Chore("maintaining the store",
                                          [&master] {
                                            return MaintainStores(*master.registry_.cached(),
                                                                  master.links_);
                                          })),
          jobs(lead(term)) {}

    Monitor monitor;
    Periodic tidying;
    Periodic maintenance;
    std::shared_ptr<void> jobs;
  };

  [[nodiscard]] int64_t now_ns() const { return options_.clock->NowNs(); }

  // Nothing for an administrator.
  Result<std::unique_ptr<pb::Key>> KeyOf(const rpc::Payload& payload) {
    if (payload.access_key.empty()) return nullptr;
    return std::make_unique<pb::Key>(PCACHE_TRY(registry_.FindKey(payload.access_key)));
  }

  Result<pb::ClusterMap> GetMap(const pb::GetMapRequest& request, const rpc::Payload& payload) {
    const RollPtr roll = PCACHE_TRY(registry_.Read());
    const auto key = PCACHE_TRY(KeyOf(payload));
    const bool known = roll->map.version() == request.known_version();
    pb::ClusterMap map = known ? pb::ClusterMap() : MapFor(*roll, key.get());
    map.set_version(roll->map.version());
    map.set_tls(options_.tls);
    return map;
  }

  Status SetClosing(Duration duration) {
    return registry_.Update([&](const Roll& roll, Transaction& txn) {
      pb::ClusterSettings settings = roll.settings;
      settings.set_closing_until_ns(
          duration > 0s ? now_ns() + std::min(duration, kLongestClosing).count() : 0);
      txn.Put(registry_keys::kSettings, settings);
      return Status();
    });
  }

  Status NoteRepair(const pb::RepairReport& report) {
    Transaction txn = PCACHE_TRY(Transaction::Begin(*own_store_));
    txn.Put(registry_keys::kRepair, report);
    PCACHE_TRY(txn.Commit());
    return {};
  }

  Result<pb::KeyList> ListKeys() {
    const RollPtr roll = PCACHE_TRY(registry_.Read());
    pb::KeyList list;
    for (const auto& [access_key, key] : roll->keys) *list.add_keys() = key;
    return list;
  }

  void ServeRegistry(rpc::Dispatcher& to) {
    to.HandleForKeys(rpc::kGetMap, std::bind_front(&RunningClusterMaster::GetMap, this));
    to.Handle(rpc::kClusterStatus, [this](const pb::Empty&) {
      return DescribeCluster(registry_, links_, options_.store_url);
    });
    to.Handle(rpc::kCloseCluster, [this](const pb::CloseClusterRequest& request) {
      return Done(SetClosing(Duration(request.duration_ns())));
    });
    to.Handle(rpc::kReportRepair,
              [this](const pb::RepairReport& report) { return Done(NoteRepair(report)); });
    to.Handle(rpc::kJoin,
              [this](const pb::JoinRequest& request) { return Done(Join(registry_, request)); });
    to.Handle(rpc::kChangeWorker, [this](const pb::ChangeWorkerRequest& request) {
      return Done(ChangeWorker(registry_, request));
    });
    to.Handle(rpc::kAddLink,
              [this](const pb::Link& link) { return AddLink(registry_, links_, link); });
    to.Handle(rpc::kSetLink,
              [this](const pb::Link& link) { return SetLink(registry_, links_, link); });
    to.Handle(rpc::kRemoveLink, [this](const pb::RemoveLinkRequest& request) {
      return Done(RemoveLink(registry_, links_, request));
    });
    to.Handle(rpc::kAddKey,
              [this](const pb::Key& key) { return AddKey(registry_, key, now_ns()); });
    to.Handle(rpc::kListKeys, [this](const pb::Empty&) { return ListKeys(); });
    to.Handle(rpc::kRemoveKey, [this](const pb::Key& key) {
      return Done(RemoveKey(registry_, key.name(), now_ns()));
    });
  }

  void ServeDatasets(rpc::Dispatcher& dispatcher) {
    const auto open_link = [this](LinkId id) -> Result<std::shared_ptr<Context>> {
      const auto served = PCACHE_TRY(links_.Get(id));
      return std::shared_ptr<Context>(served, &served->master->context());
    };
    ServeDatasetTable({.store = *own_store_,
                       .open_link = open_link,
                       .find_key = std::bind_front(&Registry::FindKey, &registry_),
                       .secret = options_.secret,
                       .clock = options_.clock},
                      dispatcher);
  }

  // Passes each request to the link that holds its path.
  template <typename Request, typename Reply>
  void ServeByPath(rpc::Method<Request, Reply> method) {
    overview_.HandleForKeys(
        method, [this, method](Request request, const rpc::Payload& payload) -> Result<Reply> {
          const auto key = PCACHE_TRY(KeyOf(payload));
          if (key && std::same_as<Request, pb::SetRuleRequest>) {
            return Fail(Code::kDenied, "this needs the cluster's secret; a key is not enough");
          }
          const RollPtr roll = PCACHE_TRY(registry_.Read());
          const pb::Link* link = PCACHE_TRY(LinkToChange(*roll, key.get(), request.path()));
          request.set_path(ChildPath("/", PathBelow(request.path(), link->path())));
          if constexpr (std::same_as<Request, pb::RestoreRequest>) {
            const bool part = key && IsAtOrUnder(key->path(), link->path());
            request.set_within(part ? ChildPath("/", PathBelow(key->path(), link->path())) : "/");
          }
          return PCACHE_TRY(links_.Get(link->id()))->dispatcher.Call(method, request);
        });
  }

  void ServeLinks(rpc::Dispatcher& dispatcher) {
    overview_.HandleForKeys(rpc::kMasterStatus,
                            [this](const pb::MasterStatusRequest& request,
                                   const rpc::Payload& payload) -> Result<pb::MasterStatus> {
                              const auto key = PCACHE_TRY(KeyOf(payload));
                              return MergedStatus(*PCACHE_TRY(registry_.Read()), links_, key.get(),
                                                  request);
                            });
    overview_.HandleForKeys(
        rpc::kListCheckpointDirectories,
        [this](const pb::ListCheckpointDirectoriesRequest& request,
               const rpc::Payload& payload) -> Result<pb::CheckpointDirectories> {
          const auto key = PCACHE_TRY(KeyOf(payload));
          return MergedCheckpointDirectories(*PCACHE_TRY(registry_.Read()), links_, key.get(),
                                             request);
        });
    ServeByPath(rpc::kSetCacheOnly);
    ServeByPath(rpc::kSetCheckpointRule);
    ServeByPath(rpc::kNoteSave);
    ServeByPath(rpc::kSetRule);
    ServeByPath(rpc::kListTrash);
    ServeByPath(rpc::kRestore);
    ServeByPath(rpc::kEmptyTrash);
    overview_.HandleForKeys(rpc::kListRules,
                            [this](const pb::ListRulesRequest& request,
                                   const rpc::Payload& payload) -> Result<pb::ListRulesReply> {
                              const auto key = PCACHE_TRY(KeyOf(payload));
                              return MergedRules(*PCACHE_TRY(registry_.Read()), links_, key.get(),
                                                 request);
                            });
    for (auto [method, route] : LinkRoutes()) {
      route.handler = std::bind_front(&RunningClusterMaster::Route, this, method);
      route.open_to_keys = true;
      dispatcher.Add(method, std::move(route));
    }
  }

  Status Route(uint32_t method, const rpc::Message& request, rpc::Message& reply,
               rpc::Payload& payload) {
    if (payload.link == 0) return overview_.Invoke(method, request, reply, payload);
    const auto key = PCACHE_TRY(KeyOf(payload));
    Status done = [&]() -> Status {
      const auto served = PCACHE_TRY(links_.Get(payload.link));
      if (key) return ServeKey(*served, *key, options_.secret, method, request, reply);
      return served->dispatcher.Invoke(method, request, reply, payload);
    }();
    if (!Is(done, Code::kUnreachable)) return done;
    const RollPtr roll = registry_.cached();
    const pb::Link* link = roll->FindLink(payload.link);
    if (link == nullptr || link->store().empty() || (key && !Reaches(*key, *link))) return done;
    return Wrap(done.error(), "the store of the link " + link->path());
  }

  // Each of these uses those above it.
  const ClusterOptions options_;
  const std::unique_ptr<store::Store> own_store_;
  Registry registry_{*own_store_};
  std::atomic<bool> leading_ = false;
  LinkTable links_;
  rpc::Dispatcher overview_;  // The links' methods that also make sense of the whole cluster.
  std::shared_ptr<void> dumps_;
  std::optional<Periodic> follower_;
  std::optional<Periodic> reconciler_;
  std::optional<Election> election_;
};

}  // namespace

Result<std::unique_ptr<ClusterMaster>> StartClusterMaster(
    const ClusterOptions& options, const std::shared_ptr<store::Store>& store,
    rpc::Dispatcher& dispatcher) {
  auto master = std::make_unique<RunningClusterMaster>(options, store);
  PCACHE_TRY(master->Start(dispatcher));
  return master;
}

}  // namespace pcache::master
