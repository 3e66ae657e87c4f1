#include "cli/session.h"

#include <algorithm>
#include <atomic>
#include <csignal>

#include "base/slash_path.h"
#include "cli/connection.h"
#include "client/namespace.h"
#include "rpc/cluster_methods.h"

namespace pcache::cli {
namespace {

std::atomic<bool> interrupt_received = false;

void CatchInterrupts() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupt_received = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND);  // A second one kills.
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

}  // namespace

Session::Session(MountTable table, Target target)
    : table_(std::move(table)),
      target_(std::move(target)),
      interrupts_(std::in_place, [] { return interrupt_received.load(); }) {}

Session::~Session() {
  interrupts_.reset();  // So that the client can still close its leases.
  CloseClient();
}

void Session::CloseClient() {
  const CancelScope impatience([deadline = Now() + kLeaseClosingTime] { return Now() > deadline; });
  client_.reset();
}

Result<std::unique_ptr<Session>> Session::Open(const Arguments& arguments,
                                               std::span<const std::string> operands) {
  MountTable table = PCACHE_TRY(MountTable::Read());
  Target target = PCACHE_TRY(FindTarget(table, arguments, operands));
  return Open(std::move(table), std::move(target));
}

Result<std::unique_ptr<Session>> Session::OpenCluster(const Arguments& arguments,
                                                      const std::string& operand) {
  MountTable table = PCACHE_TRY(MountTable::Read());
  Target target = PCACHE_TRY(FindCluster(table, arguments, operand));
  return Open(std::move(table), std::move(target));
}

Result<std::unique_ptr<Session>> Session::Open(MountTable table, Target target) {
  std::unique_ptr<Session> session(new Session(std::move(table), std::move(target)));
  PCACHE_TRY(session->Connect());
  CatchInterrupts();
  return session;
}

Status Session::Connect() {
  if (!is_cluster()) {
    daemon_ = PCACHE_TRY(ConnectDaemon(mount()));
    client_ = PCACHE_TRY(client::Connect(*daemon_, *daemon_, {}));
    return {};
  }
  pb::ClusterAccess& access = *target_.cluster;
  view_ = PCACHE_TRY(ConnectCluster(access));
  const auto map = view_->map();
  access.set_cluster(map->message().name());
  our_masters_.insert(access.masters().begin(), access.masters().end());
  const WorkerId home = mount().is_pcache() ? access.worker() : WorkerOnThisMachine(*map);
  client_ = PCACHE_TRY(client::ConnectNamespace(*view_, {.home = home}));
  return {};
}

Status Session::CheckOurs(const std::vector<std::string>& masters) const {
  const auto known = [this](const std::string& master) { return our_masters_.contains(master); };
  if (masters.empty() || std::ranges::any_of(masters, known)) return {};
  if (!is_cluster()) return Fail(Code::kInvalid, "not in the PCache at {}", mount().directory);
  const auto answered = rpc::Dial(masters, DialOptionsOf(access()))->Call(rpc::kGetMap, {});
  if (!answered) return Wrap(answered.error(), "one command works on one cluster");
  our_masters_.insert(masters.begin(), masters.end());
  return {};
}

std::optional<std::string> Session::RootOf(const MountEntry& mount) const {
  if (!mount.is_pcache()) return std::nullopt;
  if (!is_cluster()) {
    return mount.state == target_.mount.state ? std::optional(mount.root) : std::nullopt;
  }
  // Two mounts of a cluster must not pass for two file systems, or mv could destroy a file by
  // moving it onto itself.
  const auto [entry, added] = mount_roots_.try_emplace(mount.directory);
  if (added) {
    const auto theirs = TargetOfMount(mount);
    if (theirs && theirs->cluster && theirs->cluster->cluster() == access().cluster()) {
      entry->second = theirs->mount.root;
    }
  }
  return entry->second;
}

Result<std::optional<std::string>> Session::Locate(std::string_view operand, bool follow) const {
  if (operand.starts_with(kClusterScheme)) {
    ClusterUrl url = PCACHE_TRY(ParseClusterUrl(operand));
    PCACHE_TRY(CheckOurs(url.masters));
    return std::move(url.path);
  }
  const std::string local = PCACHE_TRY(table_.Resolve(operand, follow));
  const MountEntry& holder = table_.Holding(local);
  const std::optional<std::string> root = RootOf(holder);
  if (!root) return std::nullopt;
  std::string path = ChildPath(*root, PathBelow(local, holder.directory));
  // What only another mount's credential reaches is left to that mount.
  const bool reached = IsAtOrUnder(path, scope()) || IsAtOrUnder(scope(), path);
  if (!reached && holder.state != mount().state) return std::nullopt;
  return path;
}

Result<std::string> Session::PathOf(std::string_view operand, bool follow) const {
  std::optional<std::string> path = PCACHE_TRY(Locate(operand, follow));
  if (path) return *std::move(path);
  if (!mount().is_pcache()) return Fail(Code::kNotFound, "not inside a mount of this cluster");
  return Fail(Code::kNotFound, "not inside the PCache at {}", mount().directory);
}

Result<std::string> Session::NamespacePathOf(std::string_view operand) const {
  if (auto path = PCACHE_TRY(Locate(operand))) return *std::move(path);
  if (operand.starts_with('/')) return PathOf(fmt::format("{}{}", kClusterScheme, operand));
  if (operand.contains("://")) {
    return Fail(Code::kInvalid, "'{}' is a URL, where a path of the cluster such as /data belongs",
                operand);
  }
  return Fail(Code::kInvalid, "'{0}' is not a path of the cluster; write /{0}", operand);
}

std::vector<std::string> Session::OrHere(const std::vector<std::string>& operands) const {
  if (!operands.empty()) return operands;
  return {PathOf(".") ? "." : fmt::format("{}{}", kClusterScheme, scope())};
}

std::string Session::scope() const {
  if (!is_cluster()) return "/";
  const auto map = view_->map();
  return map->message().has_key() ? map->message().key().path() : "/";
}

bool Session::IsRoot(std::string_view path) const {
  if (!is_cluster()) return path == "/";
  if (IsAtOrUnder(scope(), path)) return true;
  const auto map = view_->map();
  const auto is_under = [&](const pb::Link& link) { return IsAtOrUnder(link.path(), path); };
  return std::ranges::any_of(map->message().links(), is_under) ||
         std::ranges::any_of(mount_roots_, [&](const auto& each) { return each.second == path; });
}

std::string Session::Display(std::string_view path) const { return DisplayPath(mount(), path); }

std::string DisplayPath(const MountEntry& mount, std::string_view path) {
  const std::string absolute = path.starts_with('/') ? std::string(path) : ChildPath("/", path);
  if (mount.directory.empty() || !IsAtOrUnder(absolute, mount.root)) {
    return fmt::format("{}{}", kClusterScheme, absolute);
  }
  return ChildPath(mount.directory, PathBelow(absolute, mount.root));
}

}  // namespace pcache::cli
