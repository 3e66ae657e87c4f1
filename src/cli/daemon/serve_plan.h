#pragma once

#include <vector>

#include "cli/command.h"
#include "cli/daemon/process.h"
#include "cli/daemon/server.h"
#include "connect/mount_table.h"
#include "proto/daemon.pb.h"

namespace pcache::cli {

// Everything that `pcache serve` was asked for, checked as far as is possible without changing
// anything or asking another server.
struct ServePlan {
  ProcessPlan process;
  pb::NodeSettings node;  // With no link, and no cache directories unless they were given.
  ServerPlan server;      // With no cache directories, and no secret unless it was given.
};

[[nodiscard]] std::vector<Flag> ServeFlags();

[[nodiscard]] Result<ServePlan> PlanServe(const Arguments& arguments,
                                          const connect::MountTable& table);

}  // namespace pcache::cli
