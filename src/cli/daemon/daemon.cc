#include "cli/daemon/daemon.h"

#include <algorithm>

#include "base/cancel.h"
#include "cli/backlog.h"
#include "cli/command_line.h"
#include "cli/output.h"
#include "cli/units.h"
#include "rpc/daemon_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::cli {
namespace {

// Together well inside the ten seconds that Docker allows between SIGTERM and SIGKILL.
constexpr Duration kLastUploadsTime = 4s;
constexpr Duration kDetachTime = 3s;
// An origin that has worked before is not needed to mount, so it is not waited for long.
constexpr Duration kKnownOriginCheckTime = 3s;
constexpr Duration kLongestLinger = 1min;

bool SameOrigin(const pb::Link& a, const pb::Link& b) {
  return a.url() == b.url() && a.endpoint() == b.endpoint();
}

pb::DaemonStatus::Origin ToMessage(const origin::Health& health) {
  pb::DaemonStatus::Origin message;
  message.set_reachable(health.reachable);
  message.set_last_error(health.last_error);
  if (health.preconditions != origin::Preconditions::kUntested) {
    message.set_preconditions(health.preconditions == origin::Preconditions::kEnforced
                                  ? pb::DaemonStatus::Origin::ENFORCED
                                  : pb::DaemonStatus::Origin::EMULATED);
  }
  message.set_requests(health.requests);
  message.set_retries(health.retries);
  message.set_bytes_read(health.bytes_read);
  message.set_bytes_written(health.bytes_written);
  return message;
}

}  // namespace

Result<std::unique_ptr<Daemon>> Daemon::Start(MountPlan plan, StateDirectory& state) {
  const std::optional<pb::NodeSettings> previous = PCACHE_TRY(state.Load());
  if (previous && previous->link().url() != plan.node.link().url()) {
    return Fail(Code::kInvalid, "state directory {} belongs to {}; choose another --state for {}",
                state.path(), previous->link().url(), plan.node.link().url());
  }
  if (previous && plan.node.cache_directories().empty()) {
    *plan.node.mutable_cache_directories() = previous->cache_directories();
  }
  if (plan.node.cache_directories().empty()) {
    plan.node.add_cache_directories(DefaultCachePath(state.path()));
  }

  std::unique_ptr<Daemon> daemon(new Daemon(std::move(plan), state));
  const MountPlan& settled = daemon->plan_;
  PCACHE_TRY(daemon->ReachOrigin(previous && SameOrigin(previous->link(), settled.node.link())));
  daemon->ServeControlMethods();
  daemon->node_ =
      PCACHE_TRY(Node::Start(state, settled.node, daemon->origin_, daemon->dispatcher_));
  client::LinkClient& client = daemon->node_->client();
  daemon->runner_ = jobs::StartRunner(client, [&client] { return client.lease(); });

  // Held until the mount is in place, so that early callers wait rather than find none.
  const std::scoped_lock lock(daemon->mount_mutex_);
  daemon->server_ = PCACHE_TRY(rpc::Listen(SocketPath(state.path()), daemon->dispatcher_));
  daemon->mount_ =
      PCACHE_TRY(fuse::Start({.directory = settled.directory,
                              .device_name = DeviceName(state.path()),
                              .allow_other = settled.allow_other,
                              .passthrough = settled.passthrough,
                              .memory_bytes = MemoryShares(settled.node.memory_bytes()).mount},
                             client));
  PCACHE_TRY(daemon->node_->RecordStart());
  LogInfo("pcache {} (pid {}) mounted {} at {}", Version(), getpid(), settled.node.link().url(),
          settled.directory);
  return daemon;
}

Daemon::~Daemon() = default;

Status Daemon::ReachOrigin(bool known_to_work) {
  origin_ = PCACHE_TRY(OpenOrigin(plan_.node));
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

void Daemon::ServeControlMethods() {
  using Done = Result<pb::Empty>;
  dispatcher_.Handle(rpc::kDaemonStatus,
                     [this](const pb::Empty&) -> Result<pb::DaemonStatus> { return Report(); });
  dispatcher_.Handle(rpc::kLinger, [this](const pb::LingerRequest& request) -> Done {
    linger_until_ = Now() + std::clamp(Duration(request.duration_ns()), {}, kLongestLinger);
    return {};
  });
  dispatcher_.Handle(rpc::kDetachMount, [this](const pb::Empty&) -> Done {
    Detach();
    return {};
  });
  dispatcher_.Handle(rpc::kStopDaemon, [this](const pb::Empty&) -> Done {
    told_to_stop_ = true;
    return {};
  });
  dispatcher_.Handle(rpc::kWakeJobs, [this](const pb::Empty&) -> Done {
    runner_->Wake();
    return {};
  });
}

pb::DaemonStatus Daemon::Report() {
  pb::DaemonStatus status;
  status.set_version(std::string(Version()));
  status.set_pid(static_cast<uint32_t>(getpid()));
  status.set_state(state_.path());
  *status.mutable_origin() = ToMessage(origin_->health());

  const std::scoped_lock lock(mount_mutex_);
  const fuse::Report report = mount_ ? mount_->report() : fuse::Report();
  pb::DaemonStatus::Mount& mount = *status.mutable_mount();
  mount.set_directory(plan_.directory);
  mount.set_passthrough(report.passthrough);
  mount.set_passthrough_obstacle(plan_.node.verify_always() ? "--verify always checks every read"
                                                            : report.passthrough_obstacle);
  mount.set_passthrough_opens(report.passthrough_opens);
  mount.set_requests(report.requests);
  mount.set_open_files(report.open_files);
  mount.set_nodes(report.nodes);
  return status;
}

Status Daemon::Announce() {
  const pb::WorkerStatus cache = PCACHE_TRY(dispatcher_.Call(rpc::kWorkerStatus, {}));
  Print("Mounted {} at {}", plan_.node.link().url(), plan_.directory);
  Print("  state  {}", state_.path());
  for (const pb::WorkerStatus::Disk& disk : cache.disks()) {
    Print("  cache  {} (up to {}{})", disk.path(), FormatSize(disk.capacity_bytes()),
          disk.memory() ? ", in memory" : "");
    if (!disk.failure().empty()) Warn("warning: {} is set aside: {}", disk.path(), disk.failure());
  }
  for (const std::string& warning : warnings_) WarnLine(warning);
  const MountEntry mount{.directory = plan_.directory, .root = "/"};
  for (const pb::Incident& incident : PCACHE_TRY(HarmUnder(node_->client(), "/"))) {
    WarnLine(Describe(incident, mount));
  }
  return {};
}

bool Daemon::Finished() {
  if (told_to_stop_) return true;
  // Never waits, so that signals are still heard while a detach hangs.
  const std::unique_lock lock(mount_mutex_, std::try_to_lock);
  return lock && (!mount_ || mount_->ended()) && Now() > linger_until_.load();
}

void Daemon::Detach() {
  // The last commits of a write-through mount would otherwise wait for a hung origin.
  const CancelScope impatience([deadline = Now() + kDetachTime] { return Now() > deadline; });
  const std::scoped_lock lock(mount_mutex_);
  mount_.reset();
}

void Daemon::WindDown() {
  Detach();
  server_.reset();
  runner_.reset();
  if (!told_to_stop_) {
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

}  // namespace pcache::cli
