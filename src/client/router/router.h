#pragma once

#include <memory>

#include "cluster/view.h"

namespace pcache::client {

// A cluster's workers as one worker: a channel for the methods of rpc/worker_methods.h that reads
// from whoever has the bytes, and replicates what is written. `home` is the worker on this node, or
// 0 if there is none. A batch or a hint whose reach is UPSTREAM goes past it, to the owners.
// `view` must outlive the result.
[[nodiscard]] std::unique_ptr<rpc::Channel> NewRouter(cluster::View& view, WorkerId home,
                                                      uint64_t memory_bytes);

// The worker on this node alone: a router's home while that answers, or else null. Any other
// channel is taken to lead to just that worker.
[[nodiscard]] rpc::Channel* HomeOf(rpc::Channel& workers);

}  // namespace pcache::client
