#pragma once

#include <functional>
#include <memory>
#include <string>

#include "origin/origin.h"
#include "proto/cluster.pb.h"
#include "rpc/dispatcher.h"
#include "store/store.h"

namespace pcache::master {

struct ClusterOptions {
  pb::Master self;
  std::string secret;
  bool tls = false;
  std::string store_url;  // For reports. Empty if the store is embedded.
  uint64_t memory_bytes = 64 * kMiB;
  Duration lease_ttl = 15s;
  const Clock* clock = &SystemClock();

  std::function<Result<std::shared_ptr<origin::Origin>>(const pb::Link&)> open_origin;
  // For a link with a store of its own. Called once for each URL.
  std::function<Result<std::shared_ptr<store::Store>>(const std::string& url)> open_store;
};

// One of a cluster's masters. It serves every link and the cluster's own records, keeps nothing but
// caches, and stands for election. Stops when destroyed, handing over at once if it leads.
class ClusterMaster {
 public:
  virtual ~ClusterMaster() = default;

  [[nodiscard]] virtual std::string cluster_name() const = 0;

  // Call once it can be reached. For each term that it leads, it keeps what `lead` returns.
  using Lead = std::function<std::shared_ptr<void>(LeaseId term)>;
  [[nodiscard]] virtual Status Stand(Lead lead) = 0;
  // Ends any term, and tells clients to prefer the other masters. It still serves.
  virtual void Withdraw() = 0;
};

// Founds the cluster if the store is empty, and refuses one that has another secret or a later
// format. Registers rpc/cluster_methods.h but for kStopServer and kPing, and all that a link's
// master and the job table serve.
[[nodiscard]] Result<std::unique_ptr<ClusterMaster>> StartClusterMaster(
    const ClusterOptions& options, const std::shared_ptr<store::Store>& store,
    rpc::Dispatcher& dispatcher);

}  // namespace pcache::master
