#include <poll.h>
#include <sys/syscall.h>

#include "base/log.h"
#include "base/periodic.h"
#include "cli/backlog.h"
#include "cli/commands/commands.h"
#include "cli/daemon/node.h"
#include "cli/dead_mount.h"
#include "cli/output.h"
#include "cli/session.h"
#include "client/harm.h"
#include "connect/state_layout.h"
#include "fuse/mount.h"
#include "rpc/daemon_methods.h"

namespace pcache::cli {
namespace {

constexpr Duration kDefaultUmountTimeout = 5min;
constexpr Duration kLingerTime = 10s;
// Longer than the deadline that the daemon sets itself.
constexpr Duration kDaemonExitTime = 30s;

// Waits for everything to be persisted, and names what is not.
Status Drain(client::Client& client, const connect::MountEntry& mount, Instant deadline) {
  pb::Backlog left;
  // Persisting can queue more work, such as a conflict's copy, so one barrier is not enough.
  while (true) {
    PCACHE_TRY(AwaitPersisted(client, mount, client.root(), /*sparse=*/false, deadline));
    left = PCACHE_TRY(client.GetBacklog(client.root(), {}));
    if (left.operations() == 0 || Now() >= deadline) break;
  }
  for (const pb::Incident& incident : PCACHE_TRY(client::HarmUnder(client, "/"))) {
    WarnLine(Describe(incident, mount));
  }
  if (IsEmpty(left)) return {};
  for (const std::string& item : Itemise(left, mount)) Warn("not persisted: {}", item);
  return Fail(Code::kUnavailable, "unmounted {} with {} not in the origin; keep {}, and {}",
              mount.directory, Summarise(left), mount.state,
              left.operations() > 0 ? "uploads resume at the next mount"
                                    : "mount again to deal with those files");
}

Status Linger(rpc::Channel& daemon) {
  pb::LingerRequest request;
  request.set_duration_ns(kLingerTime.count());
  PCACHE_TRY(daemon.Call(rpc::kLinger, request));
  return {};
}

// `drain` is called once all that was written through the mount is committed.
Status UnmountAndDrain(rpc::Channel& daemon, const connect::MountEntry& mount,
                       const std::function<Status()>& drain, bool& unmounted) {
  PCACHE_TRY(Linger(daemon));
  const Periodic reminder("linger", [&] {
    std::ignore = Linger(daemon);  // A daemon that is gone fails the drain as well.
    return kLingerTime / 10;
  });
  const Status ended = fuse::Unmount(mount.directory, /*lazy=*/false);
  if (Is(ended, Code::kWouldBlock)) {
    return Fail(Code::kWouldBlock,
                "{0} is busy: a program has a file or its working directory there. "
                "'fuser -vm {0}' lists them",
                mount.directory);
  }
  PCACHE_TRY(ended);
  unmounted = true;
  PCACHE_TRY(daemon.Call(rpc::kDetachMount, {}));
  return drain();
}

Status AwaitExit(const connect::MountEntry& mount, const UniqueFd& process) {
  pollfd exited{.fd = process.get(), .events = POLLIN};
  // Without a handle on the process, as from another namespace, its lock has to tell.
  const bool gone = process ? poll(&exited, 1, kDaemonExitTime / 1ms) == 1
                            : !connect::DaemonOf(mount.state, kDaemonExitTime);
  if (gone) return {};
  return Fail(Code::kUnavailable, "the daemon has not exited; see {}",
              connect::LogPath(mount.state));
}

Status StopLiveMount(const connect::MountTable& table, const connect::MountEntry& mount,
                     Instant deadline) {
  // A cluster goes on persisting by itself, and need not even be reachable.
  const bool of_cluster = connect::KindOfState(mount.state) == connect::StateKind::kClusterMount;
  const auto daemon = PCACHE_TRY(connect::ConnectDaemon(mount));
  auto session = of_cluster ? nullptr : PCACHE_TRY(Session::Open(table, {.mount = mount}));
  const std::string served = PCACHE_TRY(daemon->Call(rpc::kDaemonStatus, {})).mount().directory();
  if (served != mount.directory && table.Holding(served).state == mount.state) {
    return Fail(Code::kInvalid, "{} is a bind mount of {}; remove it with the system's umount",
                mount.directory, served);
  }
  const UniqueFd process(
      static_cast<int>(syscall(SYS_pidfd_open, connect::DaemonOf(mount.state).value_or(0), 0)));

  bool unmounted = false;
  Status drained = UnmountAndDrain(
      *daemon, mount,
      [&] { return session ? Drain(session->client(), mount, deadline) : Status(); }, unmounted);
  if (!unmounted) {
    std::ignore = daemon->Call(rpc::kLinger, {});  // It would lapse by itself.
    return drained;
  }
  if (Is(drained, Code::kInterrupted)) {
    return Fail(Code::kInterrupted, "interrupted; what is not persisted resumes at the next mount");
  }
  // The daemon may close the connection before it replies; its exit is what counts.
  std::ignore = daemon->Call(rpc::kStopDaemon, {});
  session.reset();
  PCACHE_TRY(AwaitExit(mount, process));
  return drained;
}

// Success must mean "persisted" here too, so this process does the dead daemon's remaining work.
Status FinishDeadMount(const connect::MountEntry& mount, Instant deadline) {
  if (access(connect::StorePath(mount.state).c_str(), F_OK) != 0 && errno == ENOENT) return {};
  SetLogLevel(LogLevel::kError);
  const auto state = PCACHE_TRY(StateDirectory::Lock(mount.state, connect::StateKind::kOneNode));
  const std::optional<pb::NodeSettings> settings = PCACHE_TRY(state->Load());
  if (!settings) return {};
  if (PCACHE_TRY(EffectiveEndpoint(settings->link())) != settings->link().endpoint()) {
    return Fail(Code::kConflict,
                "cleared the dead mount, but the AWS settings here name another endpoint than it "
                "used; mount it again to persist what was pending");
  }
  rpc::Dispatcher dispatcher;
  const auto node =
      PCACHE_TRY(Node::Start(*state, *settings, PCACHE_TRY(OpenOrigin(*settings)), dispatcher));
  PCACHE_TRY(Drain(node->client(), mount, deadline));
  return node->RecordStop();
}

Status RunUmount(const Arguments& arguments) {
  const Instant deadline = Now() + PCACHE_TRY(arguments.Time("timeout", kDefaultUmountTimeout));
  const connect::MountTable table = PCACHE_TRY(connect::MountTable::Read());
  const std::string directory = PCACHE_TRY(table.Resolve(arguments.operands.front()));
  const connect::MountEntry& mount = table.Holding(directory);
  if (!mount.is_pcache()) return Fail(Code::kNotFound, "no PCache is mounted at {}", directory);
  if (mount.directory != directory) {
    return Fail(Code::kNotFound, "{} is inside a mount; unmount {}", directory, mount.directory);
  }
  if (access(mount.state.c_str(), X_OK) != 0 && errno == EACCES) {
    return Fail(Code::kDenied, "{} belongs to another user; run this as that user or as root",
                directory);
  }
  if (!IsDeadMount(mount)) return StopLiveMount(table, mount, deadline);
  PCACHE_TRY(ClearDeadMount(mount));
  if (const auto pid = connect::DaemonOf(mount.state, kTimeToDie)) {
    Warn("cleared a dead mount; its state is in use again, by pid {}", *pid);
    return {};
  }
  return FinishDeadMount(mount, deadline);
}

}  // namespace

Command UmountCommand() {
  return {.name = "umount",
          .summary = "Unmount once everything is persisted or, in a cluster, held",
          .operands = "DIR",
          .min_operands = 1,
          .max_operands = 1,
          .flags = {{"timeout", Flag::Kind::kText, "TIME", "How long to wait for uploads (5m)"}},
          .run = RunUmount};
}

}  // namespace pcache::cli
