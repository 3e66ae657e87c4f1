#include "cli/daemon/cluster_mount.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/slash_path.h"
#include "cli/command_line.h"
#include "cli/daemon/http_door.h"
#include "cli/daemon/mount_door.h"
#include "cli/daemon/server.h"
#include "cli/output.h"
#include "client/namespace.h"
#include "connect/addresses.h"
#include "connect/connection.h"
#include "connect/local_servers.h"
#include "connect/target.h"
#include "rpc/daemon_methods.h"
#include "rpc/rdma/fabric.h"

namespace pcache::cli {
namespace {

// Time for the last commits to get round a dead master or worker.
constexpr Duration kClusterDetachTime = 15s;
// For a worker that was started just before the mount, as job scripts do.
constexpr Duration kWorkerJoinTime = 10s;

class ClusterMount final : public Service {
 public:
  ClusterMount(MountPlan plan, const Heritage& heritage)
      : plan_(std::move(plan)), heritage_(heritage), access_(*plan_.cluster) {}

  Status Start(StateDirectory& state) {
    PCACHE_TRY(http_.Bind(plan_.process.http));
    const uint64_t memory = plan_.node.memory_bytes();
    const auto fabric = std::make_shared<rpc::Fabric>(rpc::FabricOptions{plan_.rdma, memory / 10});
    view_ = PCACHE_TRY(connect::ConnectCluster(access_, fabric));
    access_.set_cluster(view_->map()->message().name());
    if (view_->map()->message().closing() && !heritage_.after_crash) {
      return Fail(Code::kUnavailable, "the cluster is shutting down; mount once it is back");
    }
    if (plan_.needs_write_through && !plan_.read_only && !heritage_.after_crash)
      PCACHE_TRY(CheckWriteThrough());
    access_.set_worker(PCACHE_TRY(ChooseWorker()));

    auto client = client::ConnectNamespace(*view_, {.root = access_.root(),
                                                    .home = access_.worker(),
                                                    .memory_bytes = memory / 4,
                                                    .buffer_bytes = memory / 5 * 2,
                                                    .of_mount = true,
                                                    .legacy = &heritage_.legacy});
    if (Is(client, Code::kNotFound) && !client.error().message.contains("pcache link ls")) {
      return Fail(Code::kNotFound, "cannot mount {}: {}; 'pcache link ls' shows what there is",
                  Url(), client.error().message);
    }
    if (!client) return Wrap(client.error(), "cannot mount " + Url());
    client_ = *std::move(client);

    dispatcher_.Handle(rpc::kClusterAccess, [this](const pb::Empty&) -> Result<pb::ClusterAccess> {
      return CurrentAccess();
    });
    PCACHE_TRY(door_.Open(*client_, memory / 4));
    if (heritage_.estate.generation() == 0) PCACHE_TRY(state.Save(plan_.node));
    http_.Open({.mount = &dispatcher_, .view = view_.get()});
    LogInfo("pcache {} (pid {}) mounted {} at {}", Version(), getpid(), Url(), plan_.directory);
    return {};
  }

  Status Announce() override {
    const auto map = view_->map();
    Print("{} {} at {}", door_.deed(), Url(), plan_.directory);
    Print("  state  {}", plan_.process.state);
    if (const pb::Worker* worker = map->FindWorker(access_.worker())) {
      Print("  worker {} ({}{})", cluster::FormatWorkerId(worker->id()), worker->host(),
            worker->up() ? "" : ", down at present");
    } else {
      Print("  worker none: reads and writes go straight to the other nodes");
    }
    if (!plan_.process.http.empty()) Print("  http   {}", http_.url());
    if (map->message().has_key()) {
      const pb::Key& key = map->message().key();
      Print("  key    {} ({}{})", key.name(), key.path(), key.read_only() ? ", read-only" : "");
    }
    if (map->serving_workers() == 0) {
      Warn("warning: the cluster has no worker up, so files can be listed but not read or written");
    }
    return {};
  }

  bool Finished() override { return door_.Finished() || view_->map()->message().closing(); }

  MountDoor* door() override { return &door_; }

  void WindDown() override {
    if (view_->map()->message().closing()) LogInfo("the cluster is shutting down");
    http_.Close();
    door_.Close();
    const CancelScope impatience(
        [end = Now() + connect::kLeaseClosingTime] { return Now() > end; });
    client_.reset();
  }

 private:
  [[nodiscard]] std::string Url() const {
    return fmt::format("{}{}{}", connect::kClusterScheme, connect::JoinAddresses(access_.masters()),
                       access_.root());
  }

  // Only a link can give it, and a mount that asks must not get less without a word.
  [[nodiscard]] Status CheckWriteThrough() const {
    const auto map = view_->map();
    const std::string& root = access_.root();
    for (const pb::Link& link : map->message().links()) {
      const bool shown = IsAtOrUnder(link.path(), root) || IsAtOrUnder(root, link.path());
      if (!shown || link.write_through() || link.read_only()) continue;
      return Fail(Code::kInvalid,
                  "write-through is asked for, but the link {0} lacks it; use 'pcache link set {0} "
                  "--write-through', or mount with --write-through=false",
                  link.path());
    }
    return {};
  }

  Result<WorkerId> ChooseWorker() {
    if (plan_.without_worker) return 0;
    if (!plan_.worker_state.empty()) return NamedWorker();
    if (const WorkerId id = connect::WorkerOnThisMachine(*view_->map()); id != 0) return id;
    const CancelScope impatience([deadline = Now() + kWorkerJoinTime] { return Now() > deadline; });
    // Only the wait matters: the map says whether any of them is ours.
    for (const std::string& state : connect::LocalServers())
      std::ignore = connect::TargetOfServer(state);
    return connect::WorkerOnThisMachine(*view_->Refresh().value_or(view_->map()));
  }

  Result<WorkerId> NamedWorker() {
    const std::string& state = plan_.worker_state;
    std::ignore =
        connect::TargetOfServer(state);  // It may be starting. It may also be down for now.
    const auto id = WorkerOfState(state);
    if (Is(id, Code::kNotFound)) {
      return Fail(Code::kNotFound,
                  "no worker has run in {}; give --worker the --state of a 'pcache serve', or none",
                  state);
    }
    if (PCACHE_TRY(view_->Refresh())->FindWorker(PCACHE_TRY(id)) != nullptr) return id;
    return Fail(Code::kNotFound,
                "the server in {} is not a worker of the cluster {}; see 'pcache worker ls'", state,
                access_.cluster());
  }

  [[nodiscard]] pb::ClusterAccess CurrentAccess() const {
    pb::ClusterAccess access = access_;
    *access.mutable_map() = view_->map()->message();
    // The masters that it was mounted by may be long gone.
    for (const pb::Master& master : access.map().masters()) {
      for (const std::string& address : master.addresses()) {
        if (std::ranges::count(access.masters(), address) == 0) access.add_masters(address);
      }
    }
    return access;
  }

  const MountPlan plan_;
  const Heritage& heritage_;
  pb::ClusterAccess access_;  // Settled before the door opens.

  // Each of these uses those above it.
  std::unique_ptr<cluster::View> view_;
  std::unique_ptr<client::Client> client_;
  rpc::Dispatcher dispatcher_;
  MountDoor door_{
      plan_, heritage_, dispatcher_, kClusterDetachTime,
      [this](pb::DaemonStatus& status) { *status.mutable_transport() = view_->transport(); }};
  HttpDoor http_;
};

}  // namespace

Result<std::unique_ptr<Service>> StartClusterMount(MountPlan plan, StateDirectory& state,
                                                   const Heritage& heritage) {
  auto mount = std::make_unique<ClusterMount>(std::move(plan), heritage);
  PCACHE_TRY(mount->Start(state));
  return mount;
}

}  // namespace pcache::cli
