#pragma once

#include <memory>
#include <string_view>

#include "base/clock.h"
#include "origin/origin.h"
#include "proto/inode.pb.h"
#include "rpc/dispatcher.h"
#include "store/store.h"

namespace pcache::master {

struct Options {
  // Linked at "/". Its settings replace the stored ones; a store made for another URL is refused.
  pb::Link link;
  uint64_t memory_bytes = 64 * kMiB;
  Duration lease_ttl = 15s;
  const Clock* clock = &SystemClock();
};

// A link to `url` with every default filled in, owned by the calling user.
[[nodiscard]] pb::Link DefaultLink(std::string_view url);

// Serves the namespace from a store. Stops when destroyed.
class Master {
 public:
  virtual ~Master() = default;
};

// Registers the master's methods, and ends the leases of any earlier run. `store` must outlive it.
[[nodiscard]] Result<std::unique_ptr<Master>> Start(const Options& options, store::Store& store,
                                                    const origin::Resolver& origins,
                                                    rpc::Dispatcher& dispatcher);

}  // namespace pcache::master
