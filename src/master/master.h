#pragma once

#include <atomic>
#include <memory>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "origin/origin.h"
#include "proto/inode.pb.h"
#include "rpc/dispatcher.h"
#include "store/store.h"

namespace pcache::master {

class PageCache;
struct Context;

struct Options {
  // Its settings replace the stored ones; a store made for another URL is refused.
  pb::Link link;
  uint64_t memory_bytes = 64 * kMiB;
  Duration lease_ttl = 15s;
  const Clock* clock = &SystemClock();

  // On one node: those of a mount that is being taken over, whose files are still open.
  std::vector<LeaseId> inherited_leases;

  // In a cluster, whose links share one cache instead of each having `memory_bytes`.
  std::shared_ptr<PageCache> pages;
  // In a cluster: whether this process is the one to do the chores. Must outlive the master.
  const std::atomic<bool>* leading = nullptr;
};

// A link to `url` with every default filled in, owned by the calling user.
[[nodiscard]] pb::Link DefaultLink(std::string_view url);

// Serves one link from a store. Stops when destroyed.
class Master {
 public:
  virtual ~Master() = default;

  [[nodiscard]] virtual Context& context() = 0;
};

// The methods that a master registers, without handlers.
[[nodiscard]] std::unordered_map<uint32_t, rpc::Dispatcher::Route> LinkRoutes();

// Registers the master's methods and, outside a cluster, ends the leases of any earlier run.
// `store` must outlive it.
[[nodiscard]] Result<std::unique_ptr<Master>> Start(const Options& options, store::Store& store,
                                                    const origin::Resolver& origins,
                                                    rpc::Dispatcher& dispatcher);

}  // namespace pcache::master
