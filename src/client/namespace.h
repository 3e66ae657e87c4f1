#pragma once

#include <memory>
#include <string>

#include "client/client.h"
#include "cluster/view.h"

namespace pcache::client {

struct NamespaceOptions {
  std::string root = "/";  // The directory of the cluster's namespace that the client sees as "/".
  WorkerId home = 0;       // The worker on this node, if there is one.
  uint64_t memory_bytes = 64 * kMiB;  // For cached metadata.
  uint64_t buffer_bytes = 64 * kMiB;  // For writes on their way to other nodes.
  bool of_mount = false;              // A shutdown waits for it to end.
  Legacy* legacy = nullptr;           // A mount's.
};

// A client of a whole cluster. Its links appear at their paths, as they come and go, under
// read-only directories; a key sees only its own path. It takes a lease on a link at first use.
// master() speaks of the cluster itself, and backlogs have the cluster's paths.
// `view` must outlive the result.
[[nodiscard]] Result<std::unique_ptr<Client>> ConnectNamespace(cluster::View& view,
                                                               const NamespaceOptions& options);

// Adds the backlog of the link at `link_path` to one that has the cluster's paths.
void AddBacklog(pb::Backlog& all, const pb::Backlog& one, std::string_view link_path);

}  // namespace pcache::client
