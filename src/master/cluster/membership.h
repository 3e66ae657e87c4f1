#pragma once

#include "master/cluster/registry.h"

// Servers joining and leaving. proto/cluster.proto has the contracts.
namespace pcache::master {

// Names the cluster if it is new. Fails if it has another secret or a later format.
[[nodiscard]] Status Found(Registry& registry, std::string_view secret);

[[nodiscard]] Status PutMaster(Registry& registry, const pb::Master& master);

[[nodiscard]] Status Join(Registry& registry, const pb::JoinRequest& request);
[[nodiscard]] Status ChangeWorker(Registry& registry, const pb::ChangeWorkerRequest& request);

[[nodiscard]] std::string MasterKey(uint64_t id);
[[nodiscard]] std::string WorkerKey(WorkerId id);

}  // namespace pcache::master
