#pragma once

#include <string>

#include "cli/json.h"
#include "proto/rpc.pb.h"

namespace pcache::cli {

[[nodiscard]] Json ToJson(const pb::TransportStatus& transport);
// "RDMA (verbs: mlx5_0, mlx5_1)", or "TCP" and why.
[[nodiscard]] std::string Describe(const pb::TransportStatus& transport);

}  // namespace pcache::cli
