#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/view.h"
#include "proto/daemon.pb.h"

// A cluster's addresses as users write them, and reaching it there.
namespace pcache::connect {

inline constexpr std::string_view kClusterScheme = "pcache://";

// "HOST[:PORT],...", as HOST:PORT each. Fails with kInvalid.
[[nodiscard]] Result<std::vector<std::string>> ParseAddresses(std::string_view text);
[[nodiscard]] std::string JoinAddresses(std::span<const std::string> addresses);
[[nodiscard]] std::string JoinAddresses(
    const google::protobuf::RepeatedPtrField<std::string>& addresses);

struct ClusterUrl {
  std::vector<std::string> masters;  // None in pcache:///PATH.
  std::string path;                  // Absolute and normal.
};
// `url` starts with kClusterScheme.
[[nodiscard]] Result<ClusterUrl> ParseClusterUrl(std::string_view url);

[[nodiscard]] rpc::DialOptions DialOptionsOf(const pb::ClusterAccess& access);
[[nodiscard]] Result<std::unique_ptr<cluster::View>> ConnectCluster(
    const pb::ClusterAccess& access, std::shared_ptr<rpc::Fabric> fabric = nullptr);

// The worker on this machine, or 0. Of several, one that is serving.
[[nodiscard]] WorkerId WorkerOnThisMachine(const cluster::Map& map);

}  // namespace pcache::connect
