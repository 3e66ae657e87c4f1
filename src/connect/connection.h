#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "client/client.h"
#include "cluster/view.h"
#include "connect/mount_table.h"
#include "connect/target.h"

namespace pcache::connect {

// How long a client that is done tries to say so. Its leases would run out by themselves.
inline constexpr Duration kLeaseClosingTime = 3s;

// A connection to one PCache, a mount's daemon or a cluster, and the meaning of a user's paths in
// it. Thread-safe, except for CloseClient.
class Connection {
 public:
  [[nodiscard]] static Result<std::unique_ptr<Connection>> Open(MountTable table, Target target);
  virtual ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // Gives up the client's leases now. After this neither client() nor master() may be used.
  void CloseClient();

  [[nodiscard]] client::Client& client() const { return *client_; }
  // Serves jobs, status and policies, with paths of the whole namespace.
  [[nodiscard]] rpc::Channel& master() const { return client_->master(); }
  // Blank for a cluster that was not found by a mount.
  [[nodiscard]] const MountEntry& mount() const { return target_.mount; }
  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] const MountTable& table() const { return table_; }

  [[nodiscard]] bool is_cluster() const { return target_.cluster.has_value(); }
  // Only on one node.
  [[nodiscard]] rpc::Channel& daemon() const { return *daemon_; }
  // Only in a cluster.
  [[nodiscard]] cluster::View& view() const { return *view_; }
  [[nodiscard]] const pb::ClusterAccess& access() const { return *target_.cluster; }

  // The path in the namespace ("/a/b") that an operand names, or nothing if it is outside this
  // PCache. A final symbolic link that leads into the mount is followed only if `follow`.
  [[nodiscard]] Result<std::optional<std::string>> Locate(std::string_view operand,
                                                          bool follow = true) const;
  // The same, for an operand that has to be inside.
  [[nodiscard]] Result<std::string> PathOf(std::string_view operand, bool follow = true) const;
  // The same, where an absolute path that is in no mount is one of the namespace itself.
  [[nodiscard]] Result<std::string> NamespacePathOf(std::string_view operand) const;

  // All that the credential reaches: "/" or a key's path.
  [[nodiscard]] std::string scope() const;
  // Whether `path` is the root of a mount, a key or a link, or lies above one.
  [[nodiscard]] bool IsRoot(std::string_view path) const;
  // A path in the namespace as the user knows it: under the mount's directory.
  [[nodiscard]] std::string Display(std::string_view path) const;

 protected:
  Connection(MountTable table, Target target);
  [[nodiscard]] Status Connect();

 private:
  [[nodiscard]] Status CheckOurs(const std::vector<std::string>& masters) const;
  [[nodiscard]] std::optional<std::string> RootOf(const MountEntry& mount) const;

  MountTable table_;
  Target target_;
  // What has been found out about the addresses and the mounts in operands.
  mutable std::mutex mutex_;
  mutable std::set<std::string> our_masters_;
  mutable std::map<std::string, std::optional<std::string>> mount_roots_;  // By directory.

  std::shared_ptr<rpc::Channel> daemon_;
  std::unique_ptr<cluster::View> view_;
  std::unique_ptr<client::Client> client_;
};

// Where a path in the namespace appears under `mount`, or its pcache:/// form if it does not.
[[nodiscard]] std::string DisplayPath(const MountEntry& mount, std::string_view path);

}  // namespace pcache::connect
