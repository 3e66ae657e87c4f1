#pragma once

#include "master/cluster/link_table.h"
#include "proto/master.pb.h"

// Answers about the whole cluster. `key` is null for an administrator.
namespace pcache::master {

[[nodiscard]] pb::ClusterMap MapFor(const Roll& roll, const pb::Key* key);

// The links' reports as one, with the cluster's paths. A link whose store is down is left out.
[[nodiscard]] Result<pb::MasterStatus> MergedStatus(const Roll& roll, LinkTable& links,
                                                    const pb::Key* key,
                                                    const pb::MasterStatusRequest& request);

// Passes the request to the link that holds its path.
[[nodiscard]] Status SetCacheOnlyAt(const Roll& roll, LinkTable& links, const pb::Key* key,
                                    pb::SetCacheOnlyRequest request);

[[nodiscard]] Result<pb::ClusterStatus> DescribeCluster(Registry& registry, LinkTable& links,
                                                        const std::string& store_url);

}  // namespace pcache::master
