#include "connect/target.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/cancel.h"
#include "base/slash_path.h"
#include "base/volume_names.h"
#include "connect/addresses.h"
#include "connect/credentials.h"
#include "connect/local_servers.h"
#include "connect/state_layout.h"
#include "rpc/broker.h"
#include "rpc/daemon_methods.h"
#include "rpc/socket.h"
#include "rpc/unix_socket.h"

namespace pcache::connect {
namespace {

constexpr Duration kGreetingTimeout = 15s;
constexpr Duration kDriverRestartTime = 1min;
// Lets `pcache serve & pcache link add` work, whichever of the two is quicker off the mark.
constexpr Duration kServerAppearanceTime = 2s;

std::unexpected<Error> Unreachable(const MountEntry& mount, const Error& cause) {
  if (cause.code == Code::kDenied) {
    return Fail(cause.code, "{} belongs to another user; run this as that user or as root ({})",
                mount.directory, cause.message);
  }
  if (const auto pid = DaemonOf(mount.state)) {
    return Fail(Code::kUnavailable, "the daemon of {} (pid {}) does not answer: {}; see {}",
                mount.directory, *pid, cause.message, LogPath(mount.state));
  }
  return Fail(Code::kUnavailable,
              "the daemon of {} is not running (see {}); 'pcache mount' starts it again",
              mount.directory, LogPath(mount.state));
}

// A part of a node's mount, seen from where that mount's state is not.
bool IsVolume(const MountEntry& mount) {
  struct stat socket{};
  return mount.is_pcache() && mount.root != "/" && !KindOfState(mount.state) &&
         lstat(ChildPath(mount.directory, kVolumeSocketName).c_str(), &socket) == 0 &&
         S_ISSOCK(socket.st_mode);
}

bool IsClusterMount(const MountEntry& mount) {
  return mount.is_pcache() &&
         (KindOfState(mount.state) == StateKind::kClusterMount || IsVolume(mount));
}

Result<pb::ClusterAccess> AccessOfVolume(const MountEntry& mount) {
  const CancelScope impatience(
      [deadline = Now() + kDriverRestartTime] { return Now() > deadline; });
  while (true) {
    auto access = rpc::AskVolumeAccess(mount.directory, mount.root);
    if (access) return access;
    if (!Is(access, Code::kUnreachable) || !SleepFor(250ms)) {
      return Wrap(access.error(),
                  fmt::format("ask the CSI driver about the volume at {}", mount.directory));
    }
  }
}

class TargetFinder {
 public:
  TargetFinder(const MountTable& table, const Settings& settings, bool clusters_only)
      : table_(table), settings_(settings), clusters_only_(clusters_only) {}

  Result<Target> Find(std::span<const std::string> operands) const {
    const MountEntry* holder = nullptr;
    std::vector<std::string> masters;
    bool all_local = !operands.empty() && !clusters_only_;
    for (const std::string& operand : operands) {
      if (operand.starts_with(kClusterScheme)) {
        all_local = false;
        if (masters.empty()) masters = PCACHE_TRY(ParseClusterUrl(operand)).masters;
      } else if (holder == nullptr) {
        const MountEntry& mount = table_.Holding(PCACHE_TRY(table_.Resolve(operand)));
        if (mount.is_pcache()) holder = &mount;
      }
    }
    if (holder != nullptr && (masters.empty() || IsClusterMount(*holder))) {
      // Variables may be meant for some other cluster than the one that the path is in.
      const bool typed = settings_.secret_file.typed || settings_.key_file.typed;
      return typed ? WithGivenCredential(TargetOfMount(*holder)) : TargetOfMount(*holder);
    }
    if (!masters.empty()) return AtAddresses(masters);
    if (all_local) {
      return Fail(Code::kNotFound,
                  "{} is not inside a PCache mount; give a path under one, or pcache:///PATH",
                  operands.front());
    }
    if (!settings_.cluster.value.empty()) return Named();
    const MountEntry& here = table_.Holding(table_.Resolve(".").value_or("/"));
    return WithGivenCredential(Suits(here) ? TargetOfMount(here) : OnlyOneHere());
  }

 private:
  [[nodiscard]] bool Suits(const MountEntry& mount) const {
    return clusters_only_ ? IsClusterMount(mount) : mount.is_pcache();
  }

  Result<Target> WithGivenCredential(Result<Target> target) const {
    if (!target || !target->cluster) return target;
    if (const auto credential = PCACHE_TRY(GivenCredential(settings_))) {
      if (credential->access_key != target->cluster->access_key()) target->cluster->clear_map();
      target->cluster->set_access_key(credential->access_key);
      target->cluster->set_secret(credential->secret);
    }
    if (settings_.tls) target->cluster->set_require_tls(true);
    return target;
  }

  Result<Target> AtAddresses(const std::vector<std::string>& masters) const {
    pb::ClusterAccess access;
    access.mutable_masters()->Assign(masters.begin(), masters.end());
    Target target = PCACHE_TRY(WithGivenCredential(Target{.cluster = std::move(access)}));
    if (!target.cluster->secret().empty()) return target;
    std::string hint;
    for (const std::string& state : LocalServers()) {
      if (::access(SecretPath(state).c_str(), R_OK) != 0) continue;
      hint = fmt::format(" (a server here keeps its own in {})", SecretPath(state));
    }
    return Fail(Code::kDenied,
                "the cluster at {} needs a credential: its secret in --secret-file or "
                "PCACHE_SECRET{}, or a key in --key-file or PCACHE_KEY",
                JoinAddresses(masters), hint);
  }

  Result<Target> Named() const {
    const std::string& name = settings_.cluster.value;
    if (name.starts_with(kClusterScheme)) {
      const auto url = ParseClusterUrl(name);
      if (!url) return settings_.cluster.Refuse(url.error().message);
      if (!url->masters.empty() && url->path == "/") return AtAddresses(url->masters);
      return settings_.cluster.Refuse("give addresses, and no path");
    }
    const std::string path = PCACHE_TRY(table_.Resolve(name));
    const MountEntry& mount = table_.Holding(path);
    const bool path_like = name.contains('/') || name.starts_with('.');
    if (mount.is_pcache() && (path_like || mount.directory == path)) {
      return WithGivenCredential(TargetOfMount(mount));
    }
    if (!mount.is_pcache() && KindOfState(path) == StateKind::kServer) {
      return WithGivenCredential(TargetOfServer(path));
    }
    if (path_like)
      return settings_.cluster.Refuse(
          "no PCache is mounted there, and no server has started there");
    const auto masters = ParseAddresses(name);
    if (!masters) return settings_.cluster.Refuse(masters.error().message);
    return AtAddresses(*masters);
  }

  Result<Target> OnlyOneHere() const {
    std::vector<MountEntry> mounts = table_.PCaches();
    std::erase_if(mounts, [this](const MountEntry& mount) { return !Suits(mount); });
    std::vector<std::string> servers = LocalServers();
    const Instant deadline = Now() + kServerAppearanceTime;
    while (clusters_only_ && mounts.empty() && servers.empty() && Now() < deadline) {
      PCACHE_TRY(SleepFor(kCancelPollInterval));
      servers = LocalServers();
    }
    if (mounts.size() + servers.size() > 1) {
      std::erase_if(mounts, [](const MountEntry& mount) { return !DaemonOf(mount.state); });
    }
    if (mounts.size() + servers.size() == 1) {
      return mounts.empty() ? TargetOfServer(servers.front()) : TargetOfMount(mounts.front());
    }
    if (!mounts.empty() || !servers.empty()) return OnlyClusterAmong(mounts, servers);
    if (clusters_only_) {
      return Fail(Code::kNotFound,
                  "no cluster is running here; start one with 'pcache serve', or name one with "
                  "--cluster HOST:PORT");
    }
    return Fail(Code::kNotFound,
                "no PCache is running; start one with 'pcache mount SOURCE DIR', or name a cluster "
                "with --cluster HOST:PORT");
  }

  // The servers and mounts of one cluster are one PCache. The first that has the secret speaks for
  // it; without one, they must share a key.
  static Result<Target> OnlyClusterAmong(const std::vector<MountEntry>& mounts,
                                         const std::vector<std::string>& servers) {
    std::string places;
    for (const MountEntry& mount : mounts) places += " " + mount.directory;
    for (const std::string& state : servers) places += " " + state;
    const auto several =
        Fail(Code::kInvalid, "several PCaches are running; choose one with --cluster:{}", places);
    if (!std::ranges::all_of(mounts, IsClusterMount)) return several;

    std::vector<Target> targets;
    targets.reserve(mounts.size() + servers.size());
    for (const MountEntry& mount : mounts) targets.push_back(PCACHE_TRY(TargetOfMount(mount)));
    for (const std::string& state : servers) targets.push_back(PCACHE_TRY(TargetOfServer(state)));
    const auto with_secret = std::ranges::find_if(
        targets, [](const Target& target) { return target.cluster->access_key().empty(); });
    const Target& chosen = with_secret == targets.end() ? targets.front() : *with_secret;
    const std::string& key = chosen.cluster->access_key();
    for (const Target& other : targets) {
      if (other.cluster->cluster() != chosen.cluster->cluster()) return several;
      if (!key.empty() && other.cluster->access_key() != key) return several;
    }
    return chosen;
  }

  const MountTable& table_;
  const Settings& settings_;
  const bool clusters_only_;
};

}  // namespace

Result<Target> FindTarget(const MountTable& table, const Settings& settings,
                          std::span<const std::string> operands) {
  const rpc::FabricChoice rdma = PCACHE_TRY(settings.ChooseFabric());
  Target target = PCACHE_TRY(TargetFinder(table, settings, /*clusters_only=*/false).Find(operands));
  target.rdma = rdma;
  return target;
}

Result<Target> FindCluster(const MountTable& table, const Settings& settings,
                           const std::string& operand) {
  const std::span<const std::string> operands(&operand, operand.empty() ? 0 : 1);
  Target target = PCACHE_TRY(TargetFinder(table, settings, /*clusters_only=*/true).Find(operands));
  target.rdma = PCACHE_TRY(settings.ChooseFabric());
  if (target.cluster) return target;
  return Fail(Code::kUnsupported,
              "{} is a one-node PCache, and this needs a cluster; 'pcache serve' starts one",
              target.mount.directory);
}

Result<Target> TargetOfMount(const MountEntry& mount) {
  Target target{.mount = mount};
  if (!IsClusterMount(mount)) return target;
  target.cluster =
      PCACHE_TRY(IsVolume(mount) ? AccessOfVolume(mount)
                                 : PCACHE_TRY(ConnectDaemon(mount))->Call(rpc::kClusterAccess, {}));
  target.mount.root = ChildPath(target.cluster->root(), PathBelow(mount.root, "/"));
  return target;
}

Result<Target> TargetOfServer(const std::string& state) {
  const CancelScope impatience([deadline = Now() + kGreetingTimeout] { return Now() > deadline; });
  while (const auto pid = DaemonOf(state)) {
    if (const auto server = rpc::Connect(CommandSocketPath(state))) {
      auto access = (*server)->Call(rpc::kClusterAccess, {});
      if (access) return Target{.cluster = *std::move(access)};
    }
    if (!SleepFor(kCancelPollInterval)) {
      return Fail(Code::kUnavailable,
                  "the server in {} (pid {}) is not serving; see what it has printed", state, *pid);
    }
  }
  return Fail(Code::kUnavailable, "the server in {} is not running; 'pcache serve' starts it",
              state);
}

Result<std::shared_ptr<rpc::Channel>> ConnectDaemon(const MountEntry& mount) {
  const CancelScope impatience([deadline = Now() + kGreetingTimeout] { return Now() > deadline; });
  const auto greet = [&]() -> Result<std::shared_ptr<rpc::Channel>> {
    auto channel = PCACHE_TRY(rpc::Connect(SocketPath(mount.state)));
    PCACHE_TRY(channel->Call(rpc::kDaemonStatus, {}));
    return channel;
  };
  while (true) {
    auto channel = greet();
    if (channel) return channel;
    // A supervisor has another daemon on its way.
    if (!Is(channel, Code::kUnreachable) || !rpc::ConnectUnix(SupervisorSocketPath(mount.state)) ||
        !SleepFor(100ms)) {
      return Unreachable(mount, channel.error());
    }
  }
}

}  // namespace pcache::connect
