#pragma once

#include <functional>
#include <span>
#include <vector>

#include "client/client.h"
#include "jobs/walk.h"
#include "proto/dataset.pb.h"
#include "proto/rules.pb.h"

namespace pcache::jobs {

// One pass over what a rule governs. `client` must have client::WithDatasets. A rule among `all`
// that lies deeper, and has a time of the same kind, decides for its own path.

// Evicts what has been idle for too long, and then the least recently used of what exceeds its
// share.
[[nodiscard]] Status SweepCache(client::Client& client, const pb::Rule& rule,
                                std::span<const pb::Rule> all);

// Calls `act`, from several threads, with each file whose time to be deleted has come.
[[nodiscard]] Status ForEachExpiredFile(client::Client& client, const pb::Rule& rule,
                                        std::span<const pb::Rule> all,
                                        const std::function<Status(const WalkEntry&)>& act);

// The same for a dataset. A version that has a tag never expires.
[[nodiscard]] Result<std::vector<pb::DatasetVersion>> ExpiredVersions(client::Client& client,
                                                                      const pb::Rule& rule);

}  // namespace pcache::jobs
