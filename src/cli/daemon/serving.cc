#include "cli/daemon/serving.h"

#include <algorithm>

#include "base/local_files.h"
#include "base/slash_path.h"
#include "cli/command_line.h"
#include "cli/daemon/identity.h"
#include "cli/output.h"
#include "connect/addresses.h"
#include "connect/credentials.h"
#include "connect/local_servers.h"
#include "connect/state_layout.h"
#include "rpc/daemon_methods.h"

namespace pcache::cli {
namespace {

constexpr size_t kSoundSecretBytes = 16;

// What the workers hold is the truth about writes, so a disk that was merely forgotten, or is not
// mounted yet, would pass for a lost one.
Status CheckNoDiskForgotten(const pb::NodeSettings& previous, const pb::NodeSettings& next,
                            const std::string& state) {
  for (const std::string& disk : previous.disk_directories()) {
    const bool named = std::ranges::count(next.cache_directories(), disk) > 0;
    const bool present = access(disk.c_str(), F_OK) == 0;
    if (named == present || (named && IsAtOrUnder(disk, state))) continue;
    return Fail(Code::kNotFound,
                "the last run's cache directory {} may hold writes that are not in the origin; {}",
                disk,
                named ? "it is missing: mount its disk or, if that is lost, create it empty"
                      : "give it with --cache-dir too or, once the worker is drained, remove it");
  }
  return {};
}

class Serving final : public Service {
 public:
  Serving(ServePlan plan, StateDirectory& state)
      : plan_(std::move(plan)), state_(state), listing_(state.path()) {}

  Status Start() {
    const std::optional<pb::NodeSettings> previous = PCACHE_TRY(state_.Load());
    PCACHE_TRY(SettleSecret(/*first_run=*/!previous));
    PCACHE_TRY(SettleCache(previous.value_or(pb::NodeSettings())));

    server_ = PCACHE_TRY(StartServer(plan_.server));
    PCACHE_TRY(state_.Save(plan_.node));
    for (const std::string& cache : plan_.server.cache_directories) {
      // A failing disk is the worker's to set aside, and no reason not to serve.
      if (const Status claimed = state_.ClaimCache(cache); !claimed) {
        LogWarning("{}", claimed.error().message);
      }
    }

    dispatcher_.Handle(rpc::kClusterAccess,
                       [this](const pb::Empty&) -> Result<pb::ClusterAccess> { return Access(); });
    dispatcher_.Handle(rpc::kResign, [this](const pb::Empty&) -> Result<pb::Empty> {
      PCACHE_TRY(server_->Resign());
      return {};
    });
    commands_ = PCACHE_TRY(rpc::Listen(connect::CommandSocketPath(state_.path()), dispatcher_));
    LogInfo("pcache {} (pid {}) is serving", Version(), getpid());
    return {};
  }

  Status Announce() override {
    const ServerPlan& plan = plan_.server;
    const std::vector<std::string> addresses = server_->addresses();
    Print("Serving cluster {} as {}{}{} {} on {}", server_->cluster_name(),
          plan.master ? "master" : "", plan.master && plan.worker ? " and " : "",
          plan.worker ? "worker" : "", cluster::FormatWorkerId(server_->id()),
          connect::JoinAddresses(addresses));
    Print("  state   {}", state_.path());
    if (plan.master) Print("  store   {}", plan.etcd.url.empty() ? "embedded" : plan.etcd.url);
    for (const std::string& cache : plan.cache_directories) Print("  cache   {}", cache);
    if (!plan.http.empty()) Print("  http    {}", server_->http_url());
    if (secret_is_kept_) {
      Print("  secret  {}{}", connect::SecretPath(state_.path()),
            secret_is_new_ ? " (new; other servers need a copy)" : "");
    }
    if (plan.master && std::ranges::all_of(addresses, IsLoopback)) {
      Print("  Only this machine can connect; --listen 0.0.0.0 lets other nodes in.");
    }
    if (plan.secret.size() < kSoundSecretBytes) {
      Warn("warning: a secret this short can be guessed; 'openssl rand -hex 32' makes a sound one");
    }
    return {};
  }

  bool Finished() override { return server_->told_to_stop(); }

  void WindDown() override { commands_.reset(); }

 private:
  Status SettleSecret(bool first_run) {
    if (!plan_.server.secret.empty()) return {};
    const std::string path = connect::SecretPath(state_.path());
    auto secret = connect::ReadSecretFile(path);
    if (Is(secret, Code::kNotFound)) {
      if (!first_run) {
        return Fail(Code::kInvalid,
                    "the server in {} was given its secret before; give it again, in --secret-file "
                    "or PCACHE_SECRET",
                    state_.path());
      }
      secret = rpc::NewSecret();
      PCACHE_TRY(ReplaceFile(path, *secret + "\n"));
      secret_is_new_ = true;
    }
    plan_.server.secret = PCACHE_TRY(std::move(secret));
    secret_is_kept_ = true;
    return {};
  }

  Status SettleCache(const pb::NodeSettings& previous) {
    pb::NodeSettings& node = plan_.node;
    if (node.cache_directories().empty()) {
      *node.mutable_cache_directories() = previous.cache_directories();
    }
    if (!plan_.server.worker) {
      *node.mutable_disk_directories() = previous.disk_directories();
      return {};
    }
    if (node.cache_directories().empty()) {
      node.add_cache_directories(connect::DefaultCachePath(state_.path()));
    }
    PCACHE_TRY(CheckNoDiskForgotten(previous, node, state_.path()));
    const connect::MountTable table = PCACHE_TRY(connect::MountTable::Read());
    for (const std::string& cache : node.cache_directories()) {
      PCACHE_TRY(state_.PrepareCache(cache));
      plan_.server.cache_directories.push_back(cache);
      const std::string& type = table.Holding(cache).type;
      if (type != "tmpfs" && type != "ramfs") node.add_disk_directories(cache);
    }
    return {};
  }

  [[nodiscard]] pb::ClusterAccess Access() const {
    pb::ClusterAccess access;
    const auto masters = plan_.server.master ? server_->addresses() : plan_.server.cluster;
    access.mutable_masters()->Assign(masters.begin(), masters.end());
    access.set_cluster(server_->cluster_name());
    access.set_secret(plan_.server.secret);
    access.set_require_tls(plan_.server.tls);
    return access;
  }

  ServePlan plan_;
  StateDirectory& state_;
  bool secret_is_kept_ = false;  // In the state directory.
  bool secret_is_new_ = false;

  connect::ServerListing listing_;
  std::unique_ptr<Server> server_;
  rpc::Dispatcher dispatcher_;
  std::unique_ptr<rpc::Server> commands_;
};

}  // namespace

Result<std::unique_ptr<Service>> StartServing(ServePlan plan, StateDirectory& state) {
  auto serving = std::make_unique<Serving>(std::move(plan), state);
  PCACHE_TRY(serving->Start());
  return serving;
}

}  // namespace pcache::cli
