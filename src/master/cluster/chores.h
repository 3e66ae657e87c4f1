#pragma once

#include "master/cluster/link_table.h"

namespace pcache::master {

// One pass of the leader's care for the cluster's own records: a shutdown that was abandoned, keys
// whose last grants have expired, and what removed links have left in their stores.
[[nodiscard]] Status TidyRegistry(Registry& registry, LinkTable& links, int64_t now_ns);

// Has each store free the room that its history takes. Reports the first failure.
[[nodiscard]] Status MaintainStores(const Roll& roll, LinkTable& links);

// The cluster's own, as "", then each link's that differs.
[[nodiscard]] std::vector<std::string> StoreUrls(const Roll& roll);

}  // namespace pcache::master
