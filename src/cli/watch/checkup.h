#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
#include "connect/target.h"
#include "proto/trace.pb.h"

namespace pcache::cli {

struct Checkup {
  std::vector<pb::Probe> probes;
  std::vector<std::string> notes;  // Worth knowing, and no fault of a hop.
};

// Probes each hop that the caller's credential reaches. One that is down is a probe with an error.
[[nodiscard]] Checkup CheckUp(const connect::Target& target);

}  // namespace pcache::cli
