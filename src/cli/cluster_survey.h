#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/cluster_report.h"
#include "cli/session.h"
#include "connect/target.h"
#include "proto/master.pb.h"

namespace pcache::cli {

// What is missing did not answer, or may not be seen with a key.
struct ClusterSnapshot {
  bool reachable = false;
  pb::ClusterMap map;
  std::vector<pb::Link> links;
  std::vector<std::optional<pb::Backlog>> link_backlogs;
  OriginReports origins;
  std::vector<WorkerReport> workers;
  std::optional<pb::ClusterStatus> cluster;
  std::optional<pb::MasterStatus> master;
  std::optional<pb::Backlog> pending;
  std::optional<pb::DaemonStatus> daemon;
  bool store_measured = false;
  std::vector<std::pair<std::string, std::string>> errors;  // Part and cause.
};

// Asks every part at once, and waits long for none. `session` is null if no master answers, and
// the map is then the last that the mount heard.
[[nodiscard]] Result<ClusterSnapshot> SurveyCluster(const Session* session,
                                                    const Arguments& arguments,
                                                    const connect::Target& target);

}  // namespace pcache::cli
