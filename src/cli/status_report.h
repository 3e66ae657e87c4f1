#pragma once

#include "cli/json.h"
#include "cli/session.h"
#include "connect/mount_table.h"
#include "proto/daemon.pb.h"
#include "proto/master.pb.h"
#include "proto/worker.pb.h"

// The parts of `status` that one node and a cluster have in common.
namespace pcache::cli {

// What the backlog is asked about: the command's operand, or everything.
[[nodiscard]] Result<client::NodeRef> StatusScope(const Session& session,
                                                  const Arguments& arguments);

[[nodiscard]] Json ToJson(const pb::WorkerStatus& cache);
[[nodiscard]] Json MountJson(const pb::DaemonStatus& daemon);
[[nodiscard]] Json OriginJson(const pb::Link& link, const pb::DaemonStatus::Origin& origin);
[[nodiscard]] Json IncidentsJson(const pb::MasterStatus& master);
[[nodiscard]] Json MeasuresJson(const pb::MasterStatus& master);

void PrintPassthrough(const pb::DaemonStatus::Mount& mount);
void PrintPreconditions(const pb::DaemonStatus::Origin& origin);
void PrintCache(const pb::WorkerStatus& cache);
void PrintPending(const pb::Backlog& pending, const connect::MountEntry& mount);
void PrintIncidents(const pb::MasterStatus& master, const connect::MountEntry& mount);
void PrintMeasures(const pb::MasterStatus& master);

}  // namespace pcache::cli
