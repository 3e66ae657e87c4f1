#pragma once

#include <string_view>

#include "client/client.h"

namespace pcache::jobs {

// Like Client::Resolve, for work that a key asked for and that runs with the cluster's own rights.
// Fails with kInvalid if the path is not under the directory `scope`, or leaves it on the way, by
// ".." or a symbolic link. An empty `scope` is no limit.
[[nodiscard]] Result<client::Node> ResolveWithin(client::Client& client, std::string_view scope,
                                                 std::string_view path, bool follow);

}  // namespace pcache::jobs
