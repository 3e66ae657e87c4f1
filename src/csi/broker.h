#pragma once

#include "base/periodic.h"
#include "base/thread_pool.h"
#include "csi/cluster.h"
#include "csi/node_mount.h"
#include "rpc/frame.h"

namespace pcache::csi {

// Serves rpc/broker.h on the socket that every volume has.
class Broker {
 public:
  Broker(Cluster& cluster, const NodeMount& mount);

 private:
  Duration Attend();
  [[nodiscard]] Status Listen();
  [[nodiscard]] Status Answer(rpc::Connection& caller);
  [[nodiscard]] Result<pb::ClusterAccess> GrantAccess(const std::string& root, int top);
  [[nodiscard]] Result<UniqueFd> ConnectWorker();

  Cluster& cluster_;
  const NodeMount& mount_;
  UniqueFd listener_;
  dev_t bound_device_ = 0;
  ThreadPool callers_;
  Periodic thread_;
};

}  // namespace pcache::csi
