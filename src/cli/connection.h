#pragma once

#include <vector>

#include "cli/command.h"
#include "connect/settings.h"

// The flags by which a user reaches a cluster.
namespace pcache::cli {

inline constexpr Flag kSecretFileFlag{.name = "secret-file",
                                      .kind = Flag::Kind::kPath,
                                      .value_name = "FILE",
                                      .help = "Holds the cluster's secret (else PCACHE_SECRET)",
                                      .configurable = true};

inline constexpr Flag kRdmaFlag{.name = "rdma",
                                .kind = Flag::Kind::kText,
                                .value_name = "WAY",
                                .help = "auto, off, verbs[:DEVICE,...] or efa[:DEVICE,...] (auto)",
                                .configurable = true};

// The flags that go with kClusterFlag.
[[nodiscard]] std::vector<Flag> CredentialFlags();

[[nodiscard]] connect::Settings ConnectionSettings(const Arguments& arguments);

}  // namespace pcache::cli
