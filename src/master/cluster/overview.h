#pragma once

#include "master/cluster/link_table.h"
#include "proto/checkpoint.pb.h"
#include "proto/master.pb.h"
#include "proto/rules.pb.h"

// Answers about the whole cluster. `key` is null for an administrator.
namespace pcache::master {

[[nodiscard]] pb::ClusterMap MapFor(const Roll& roll, const pb::Key* key);

// The links' reports as one, with the cluster's paths. A link whose store is down is left out.
[[nodiscard]] Result<pb::MasterStatus> MergedStatus(const Roll& roll, LinkTable& links,
                                                    const pb::Key* key,
                                                    const pb::MasterStatusRequest& request);

// The same for checkpoints, except that a link which cannot answer is always left out.
[[nodiscard]] pb::CheckpointDirectories MergedCheckpointDirectories(
    const Roll& roll, LinkTable& links, const pb::Key* key,
    const pb::ListCheckpointDirectoriesRequest& request);

// The same for rules. A key sees those on the paths above and under its own.
[[nodiscard]] Result<pb::ListRulesReply> MergedRules(const Roll& roll, LinkTable& links,
                                                     const pb::Key* key,
                                                     const pb::ListRulesRequest& request);

// The link that holds `path`, if the caller may change what is there.
[[nodiscard]] Result<const pb::Link*> LinkToChange(const Roll& roll, const pb::Key* key,
                                                   const std::string& path);

[[nodiscard]] Result<pb::ClusterStatus> DescribeCluster(Registry& registry, LinkTable& links,
                                                        const std::string& store_url);

}  // namespace pcache::master
