#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
#include "proto/inode.pb.h"

// The settings of a link, which `mount`, `link add` and `link set` take alike.
namespace pcache::cli {

inline constexpr uint32_t kMaxLinkCopies = 8;

[[nodiscard]] std::vector<Flag> LinkFlags();

// A link to `source` with the default settings, and those of the flags.
[[nodiscard]] Result<pb::Link> PlanLink(const Arguments& arguments, const std::string& source);

// Changes only what the flags name.
[[nodiscard]] Status ApplyLinkFlags(const Arguments& arguments, pb::Link& link);

}  // namespace pcache::cli
