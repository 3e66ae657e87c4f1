#include "connect/connection.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/slash_path.h"
#include "client/datasets/tree.h"
#include "client/namespace.h"
#include "connect/addresses.h"
#include "dataset/names.h"
#include "rpc/cluster_methods.h"
#include "rpc/rdma/fabric.h"

namespace pcache::connect {

Connection::Connection(MountTable table, Target target)
    : table_(std::move(table)), target_(std::move(target)) {}

Connection::~Connection() { CloseClient(); }

void Connection::CloseClient() {
  const CancelScope impatience([deadline = Now() + kLeaseClosingTime] { return Now() > deadline; });
  client_.reset();
}

Result<std::unique_ptr<Connection>> Connection::Open(MountTable table, Target target) {
  std::unique_ptr<Connection> connection(new Connection(std::move(table), std::move(target)));
  PCACHE_TRY(connection->Connect());
  return connection;
}

Status Connection::Connect() {
  if (!is_cluster()) {
    daemon_ = PCACHE_TRY(ConnectDaemon(mount()));
    client_ = client::WithDatasets(PCACHE_TRY(client::Connect(*daemon_, *daemon_, {})));
    return {};
  }
  pb::ClusterAccess& access = *target_.cluster;
  view_ = PCACHE_TRY(
      ConnectCluster(access, std::make_shared<rpc::Fabric>(rpc::FabricOptions{target_.rdma})));
  const auto map = view_->map();
  access.set_cluster(map->message().name());
  our_masters_.insert(access.masters().begin(), access.masters().end());
  if (mount().is_pcache()) mount_roots_.emplace(mount().directory, mount().root);
  const WorkerId home = mount().is_pcache() ? access.worker() : WorkerOnThisMachine(*map);
  client_ = client::WithDatasets(PCACHE_TRY(client::ConnectNamespace(*view_, {.home = home})));
  return {};
}

Status Connection::CheckOurs(const std::vector<std::string>& masters) const {
  const auto known = [this](const std::string& master) { return our_masters_.contains(master); };
  if (const std::scoped_lock lock(mutex_); masters.empty() || std::ranges::any_of(masters, known)) {
    return {};
  }
  if (!is_cluster()) return Fail(Code::kInvalid, "not in the PCache at {}", mount().directory);
  const auto answered = rpc::Dial(masters, DialOptionsOf(access()))->Call(rpc::kGetMap, {});
  if (!answered) return Wrap(answered.error(), "one command works on one cluster");
  const std::scoped_lock lock(mutex_);
  our_masters_.insert(masters.begin(), masters.end());
  return {};
}

std::optional<std::string> Connection::RootOf(const MountEntry& mount) const {
  if (!mount.is_pcache()) return std::nullopt;
  if (!is_cluster()) {
    return mount.state == target_.mount.state ? std::optional(mount.root) : std::nullopt;
  }
  // Two mounts of a cluster must not pass for two file systems, or mv could destroy a file by
  // moving it onto itself.
  if (const std::scoped_lock lock(mutex_); mount_roots_.contains(mount.directory)) {
    return mount_roots_.at(mount.directory);
  }
  const auto theirs = TargetOfMount(mount);
  const bool ours = theirs && theirs->cluster && theirs->cluster->cluster() == access().cluster();
  std::optional<std::string> root = ours ? std::optional(theirs->mount.root) : std::nullopt;
  if (theirs) {
    const std::scoped_lock lock(mutex_);
    mount_roots_.emplace(mount.directory, root);
  }
  return root;
}

Result<std::optional<std::string>> Connection::Locate(std::string_view operand, bool follow) const {
  if (operand.starts_with(kClusterScheme)) {
    ClusterUrl url = PCACHE_TRY(ParseClusterUrl(operand));
    PCACHE_TRY(CheckOurs(url.masters));
    return std::move(url.path);
  }
  const std::string local = PCACHE_TRY(table_.Resolve(operand, follow));
  const MountEntry& holder = table_.Holding(local);
  const std::optional<std::string> root = RootOf(holder);
  if (!root) return std::nullopt;
  const std::string_view within = PathBelow(local, holder.directory);
  // Every mount of a cluster has it in its root, whichever directory that is.
  if (is_cluster() && holder.root == "/" && IsAtOrUnder(within, dataset::kDirectoryName)) {
    return ChildPath("/", within);
  }
  std::string path = ChildPath(*root, within);
  // What only another mount's credential reaches is left to that mount.
  const bool reached = IsAtOrUnder(path, scope()) || IsAtOrUnder(scope(), path);
  if (!reached && holder.state != mount().state) return std::nullopt;
  return path;
}

Result<std::string> Connection::PathOf(std::string_view operand, bool follow) const {
  std::optional<std::string> path = PCACHE_TRY(Locate(operand, follow));
  if (path) return *std::move(path);
  if (!mount().is_pcache()) return Fail(Code::kNotFound, "not inside a mount of this cluster");
  return Fail(Code::kNotFound, "not inside the PCache at {}", mount().directory);
}

Result<std::string> Connection::NamespacePathOf(std::string_view operand) const {
  if (auto path = PCACHE_TRY(Locate(operand))) return *std::move(path);
  if (operand.starts_with('/')) return PathOf(fmt::format("{}{}", kClusterScheme, operand));
  if (operand.contains("://")) {
    return Fail(Code::kInvalid, "'{}' is a URL, where a path of the cluster such as /data belongs",
                operand);
  }
  return Fail(Code::kInvalid, "'{0}' is not a path of the cluster; write /{0}", operand);
}

std::string Connection::scope() const {
  if (!is_cluster()) return "/";
  const auto map = view_->map();
  return map->message().has_key() ? map->message().key().path() : "/";
}

bool Connection::IsRoot(std::string_view path) const {
  if (!is_cluster()) return path == "/";
  if (IsAtOrUnder(scope(), path)) return true;
  const auto map = view_->map();
  const auto is_under = [&](const pb::Link& link) { return IsAtOrUnder(link.path(), path); };
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(map->message().links(), is_under) ||
         std::ranges::any_of(mount_roots_, [&](const auto& each) { return each.second == path; });
}

std::string Connection::Display(std::string_view path) const { return DisplayPath(mount(), path); }

std::string DisplayPath(const MountEntry& mount, std::string_view path) {
  const std::string absolute = path.starts_with('/') ? std::string(path) : ChildPath("/", path);
  if (!mount.directory.empty() && IsAtOrUnder(PathBelow(absolute, "/"), dataset::kDirectoryName)) {
    return mount.directory + absolute;
  }
  if (mount.directory.empty() || !IsAtOrUnder(absolute, mount.root)) {
    return fmt::format("{}{}", kClusterScheme, absolute);
  }
  return ChildPath(mount.directory, PathBelow(absolute, mount.root));
}

}  // namespace pcache::connect
