#include "cli/daemon/daemon.h"

#include "base/cancel.h"
#include "cli/backlog.h"
#include "cli/command_line.h"
#include "cli/daemon/http_door.h"
#include "cli/daemon/link_origins.h"
#include "cli/daemon/mount_door.h"
#include "cli/daemon/node.h"
#include "cli/output.h"
#include "cli/sync/remote.h"
#include "cli/units.h"
#include "client/harm.h"
#include "connect/state_layout.h"
#include "jobs/checkpoints/keeper.h"
#include "jobs/custody/custodian.h"
#include "jobs/runner.h"
#include "rpc/daemon_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::cli {
namespace {

// Together well inside the ten seconds that Docker allows between SIGTERM and SIGKILL.
constexpr Duration kLastUploadsTime = 4s;
constexpr Duration kDetachTime = 3s;
// An origin that has worked before is not needed to mount, so it is not waited for long.
constexpr Duration kKnownOriginCheckTime = 3s;

bool SameOrigin(const pb::Link& a, const pb::Link& b) {
  return a.url() == b.url() && a.endpoint() == b.endpoint();
}

// Flags are not remembered, and the loss of these would not show until it was too late.
std::vector<std::string> SafeguardsDropped(const pb::Link& before, const pb::Link& now) {
  std::vector<std::string> warnings;
  const auto note = [&](std::string_view flag, bool was_on, bool is_on) {
    if (!was_on || is_on) return;
    warnings.push_back(
        fmt::format("warning: the last mount had --{}, and this one does not", flag));
  };
  note("trash", before.trash_ns() > 0, now.trash_ns() > 0);
  note("write-through", before.write_through(), now.write_through());
  note("read-only", before.read_only(), now.read_only());
  return warnings;
}

class Daemon final : public Service {
 public:
  Daemon(MountPlan plan, const Heritage& heritage) : plan_(std::move(plan)), heritage_(heritage) {}

  [[nodiscard]] Status Start(StateDirectory& state);
  Status Announce() override;
  bool Finished() override { return door_.Finished(); }
  void WindDown() override;
  MountDoor* door() override { return &door_; }

 private:
  [[nodiscard]] Status ReachOrigin(bool known_to_work);

  MountPlan plan_;
  const Heritage& heritage_;
  std::vector<std::string> warnings_;

  // Each of these uses those above it.
  rpc::Dispatcher dispatcher_;
  std::shared_ptr<origin::Origin> origin_;
  std::unique_ptr<Node> node_;
  std::unique_ptr<jobs::Runner> runner_;
  std::shared_ptr<void> keeper_;
  std::shared_ptr<void> custodian_;
  MountDoor door_{plan_, heritage_, dispatcher_, kDetachTime, [this](pb::DaemonStatus& status) {
                    *status.mutable_origin() = ToMessage(origin_->health());
                  }};
  HttpDoor http_;
};

Status Daemon::Start(StateDirectory& state) {
  const std::optional<pb::NodeSettings> previous = PCACHE_TRY(state.Load());
  if (previous && previous->link().url() != plan_.node.link().url()) {
    return Fail(Code::kInvalid, "state directory {} belongs to {}; choose another --state for {}",
                state.path(), previous->link().url(), plan_.node.link().url());
  }
  if (previous) warnings_ = SafeguardsDropped(previous->link(), plan_.node.link());
  if (previous && plan_.node.cache_directories().empty()) {
    *plan_.node.mutable_cache_directories() = previous->cache_directories();
  }
  if (plan_.node.cache_directories().empty()) {
    plan_.node.add_cache_directories(connect::DefaultCachePath(state.path()));
  }

  PCACHE_TRY(http_.Bind(plan_.process.http));
  PCACHE_TRY(ReachOrigin(previous && SameOrigin(previous->link(), plan_.node.link())));
  dispatcher_.Handle(rpc::kWakeJobs, [this](const pb::Empty&) -> Result<pb::Empty> {
    runner_->Wake();
    return {};
  });
  node_ = PCACHE_TRY(Node::Start(state, plan_.node, origin_, dispatcher_, &heritage_.legacy));
  client::LinkClient& client = node_->client();
  runner_ = jobs::StartRunner(
      client, {.lease = [&client] { return client.lease(); },
               .origins = [this](LinkId) { return origin_; },
               .scratch_directory = state.path(),
               .memory_bytes = plan_.node.memory_bytes() / 20,
               .sync = SyncHostOf(nullptr, MemoryShares(plan_.node.memory_bytes()).origin)});
  keeper_ = jobs::StartCheckpointKeeper(client);
  custodian_ = jobs::StartCustodian(client, [this] { runner_->Wake(); });
  // Once the door is open, a failure ends the mount, which an upgrade must not.
  const bool resuming = heritage_.estate.resuming();
  if (resuming && !heritage_.after_crash) PCACHE_TRY(node_->RecordStart());
  PCACHE_TRY(door_.Open(client, MemoryShares(plan_.node.memory_bytes()).mount));
  if (!resuming) PCACHE_TRY(node_->RecordStart());
  http_.Open(
      {.master = &dispatcher_, .worker = &dispatcher_, .mount = &dispatcher_, .origins = [this] {
         pb::OriginStatus status;
         (*status.mutable_links())[0] = ToMessage(origin_->health());
         return status;
       }});
  LogInfo("pcache {} (pid {}) mounted {} at {}", Version(), getpid(), plan_.node.link().url(),
          plan_.directory);
  return {};
}

Status Daemon::ReachOrigin(bool known_to_work) {
  origin_ = PCACHE_TRY(OpenOrigin(plan_.node));
  if (heritage_.after_crash) return {};
  if (!known_to_work) return origin_->Check();

  const Instant deadline = Now() + kKnownOriginCheckTime;
  const CancelScope impatience([deadline] { return Now() > deadline; });
  Status checked = origin_->Check();
  const bool too_slow = Is(checked, Code::kInterrupted) && Now() > deadline;
  if (!too_slow && !Is(checked, Code::kUnavailable)) return checked;
  warnings_.push_back(
      fmt::format("warning: {} is unreachable ({}); serving what is cached, and holding writes "
                  "until it is back",
                  plan_.node.link().url(), too_slow ? "no answer" : checked.error().message));
  return {};
}

Status Daemon::Announce() {
  const pb::WorkerStatus cache = PCACHE_TRY(dispatcher_.Call(rpc::kWorkerStatus, {}));
  Print("{} {} at {}", door_.deed(), plan_.node.link().url(), plan_.directory);
  Print("  state  {}", plan_.process.state);
  for (const pb::WorkerStatus::Disk& disk : cache.disks()) {
    Print("  cache  {} (up to {}{})", disk.path(), FormatSize(disk.capacity_bytes()),
          disk.memory() ? ", in memory" : "");
    if (!disk.failure().empty()) Warn("warning: {} is set aside: {}", disk.path(), disk.failure());
  }
  if (!plan_.process.http.empty()) Print("  http   {}", http_.url());
  for (const std::string& warning : warnings_) WarnLine(warning);
  const connect::MountEntry mount{.directory = plan_.directory, .root = "/"};
  for (const pb::Incident& incident : PCACHE_TRY(client::HarmUnder(node_->client(), "/"))) {
    WarnLine(Describe(incident, mount));
  }
  return {};
}

void Daemon::WindDown() {
  http_.Close();
  door_.Close();
  custodian_.reset();
  keeper_.reset();
  runner_.reset();
  if (!door_.told_to_stop()) {
    client::Client& client = node_->client();
    const auto left = AwaitPersisted(client, {.directory = plan_.directory, .root = "/"},
                                     client.root(), /*sparse=*/false, Now() + kLastUploadsTime);
    if (!left) LogWarning("cannot follow the last uploads: {}", left.error().message);
    if (left && !IsEmpty(*left)) LogWarning("{} left for the next start", Summarise(*left));
  }
  if (const Status recorded = node_->RecordStop(); !recorded) {
    LogWarning("cannot record the stop: {}", recorded.error().message);
  }
}

}  // namespace

Result<std::unique_ptr<Service>> StartOneNode(MountPlan plan, StateDirectory& state,
                                              const Heritage& heritage) {
  auto daemon = std::make_unique<Daemon>(std::move(plan), heritage);
  PCACHE_TRY(daemon->Start(state));
  return daemon;
}

}  // namespace pcache::cli
