#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "connect/mount_table.h"
#include "connect/settings.h"
#include "proto/daemon.pb.h"
#include "rpc/channel.h"

// Working out which PCache a user means.
namespace pcache::connect {

struct Target {
  // Blank for a cluster that was not found by a mount. Its root is a path of the whole namespace.
  MountEntry mount;
  std::optional<pb::ClusterAccess> cluster;
  rpc::FabricChoice rdma;
};

// The PCache that one of `operands` is inside or has the address of, else the one that --cluster
// names or the current directory is in, else the only one running here.
[[nodiscard]] Result<Target> FindTarget(const MountTable& table, const Settings& settings,
                                        std::span<const std::string> operands);
// The same, among clusters. `operand` may be empty, or a path that is in no mount.
[[nodiscard]] Result<Target> FindCluster(const MountTable& table, const Settings& settings,
                                         const std::string& operand);

// Asks a cluster mount's daemon; a one-node mount needs no asking.
[[nodiscard]] Result<Target> TargetOfMount(const MountEntry& mount);
// Asks the server that holds `state`, and waits a little for one that is starting.
[[nodiscard]] Result<Target> TargetOfServer(const std::string& state);

// The process behind a mount, once it has answered.
[[nodiscard]] Result<std::shared_ptr<rpc::Channel>> ConnectDaemon(const MountEntry& mount);

}  // namespace pcache::connect
