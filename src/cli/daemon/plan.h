#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "cli/daemon/process.h"
#include "connect/mount_table.h"
#include "proto/daemon.pb.h"
#include "rpc/rdma/choice.h"

namespace pcache::cli {

// Everything that `pcache mount` was asked for, checked as far as is possible without changing
// anything or asking the origin or the cluster. Paths are resolved.
struct MountPlan {
  ProcessPlan process;
  std::string directory;
  pb::NodeSettings node;  // With no cache directories unless they were given.
  bool allow_other = false;
  bool passthrough = true;

  // For a mount of a cluster, whose `node` has neither a link nor a cache.
  std::optional<pb::ClusterAccess> cluster;
  rpc::FabricChoice rdma;
  std::string worker_state;  // Empty to look for this node's.
  bool without_worker = false;
  bool for_volumes = false;
  bool read_only = false;
  bool needs_write_through = false;  // Of every link that it can write to.
};

[[nodiscard]] std::vector<Flag> MountFlags();

// The operands are SOURCE and DIR.
[[nodiscard]] Result<MountPlan> PlanMount(const Arguments& arguments,
                                          const connect::MountTable& table);

}  // namespace pcache::cli
