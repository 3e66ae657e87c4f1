#pragma once

#include <memory>
#include <string>

#include "cluster/view.h"
#include "worker/worker.h"

namespace pcache::worker {

struct Membership {
  WorkerId id = 0;
  uint64_t run = 0;
  std::string secret;  // The cluster's, to check grants with.
};

// A worker in a cluster. Besides what Start's does, it fetches from its peers and serves them,
// holds and passes on copies of written stripes, releases them once they are persisted, and checks
// the grants of keys. The caller joins it to the cluster. `view` must outlive the result.
[[nodiscard]] Result<std::unique_ptr<Worker>> StartMember(const Options& options,
                                                          const Membership& membership,
                                                          cluster::View& view,
                                                          origin::Resolver origins,
                                                          rpc::Dispatcher& dispatcher);

}  // namespace pcache::worker
