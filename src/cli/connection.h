#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"
#include "cluster/view.h"
#include "proto/daemon.pb.h"

// What a user gives to reach a cluster: addresses and a credential.
namespace pcache::cli {

inline constexpr std::string_view kClusterScheme = "pcache://";
// How long a client that is done tries to say so. Its leases would run out by themselves.
inline constexpr Duration kLeaseClosingTime = 3s;

inline constexpr Flag kSecretFileFlag{.name = "secret-file",
                                      .kind = Flag::Kind::kPath,
                                      .value_name = "FILE",
                                      .help = "Holds the cluster's secret (else PCACHE_SECRET)",
                                      .configurable = true};

// The flags that go with kClusterFlag.
[[nodiscard]] std::vector<Flag> CredentialFlags();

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

// From --secret-file or PCACHE_SECRET; empty if neither is given.
[[nodiscard]] Result<std::string> GivenSecret(const Arguments& arguments);
[[nodiscard]] Result<std::string> ReadSecretFile(const std::string& path);
// A key or the secret. A flag beats a variable, which beats the file; after that a key wins.
[[nodiscard]] Result<std::optional<rpc::Credential>> GivenCredential(const Arguments& arguments);
// As `key add` prints it.
[[nodiscard]] std::string FormatKey(const rpc::Credential& key);

[[nodiscard]] rpc::DialOptions DialOptionsOf(const pb::ClusterAccess& access);
[[nodiscard]] Result<std::unique_ptr<cluster::View>> ConnectCluster(
    const pb::ClusterAccess& access);

// The worker on this machine, or 0. Of several, one that is serving.
[[nodiscard]] WorkerId WorkerOnThisMachine(const cluster::Map& map);

}  // namespace pcache::cli
