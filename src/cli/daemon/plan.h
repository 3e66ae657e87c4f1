#pragma once

#include <string>
#include <vector>

#include "base/log.h"
#include "cli/command.h"
#include "cli/mount_table.h"
#include "proto/daemon.pb.h"

namespace pcache::cli {

// Everything that `pcache mount` was asked for, checked as far as is possible without changing
// anything or asking the origin. Paths are resolved.
struct MountPlan {
  std::string directory;
  std::string state;
  pb::NodeSettings node;  // With no cache directories unless they were given.
  bool allow_other = false;
  bool passthrough = true;
  bool foreground = false;
  LogLevel log_level = LogLevel::kInfo;
};

[[nodiscard]] std::vector<Flag> MountFlags();

// The operands are SOURCE and DIR.
[[nodiscard]] Result<MountPlan> PlanMount(const Arguments& arguments, const MountTable& table);

}  // namespace pcache::cli
