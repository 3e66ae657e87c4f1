#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "cluster/view.h"
#include "origin/open.h"
#include "proto/daemon.pb.h"

namespace pcache::cli {

[[nodiscard]] origin::Address AddressOf(const pb::Link& link);
[[nodiscard]] pb::DaemonStatus::Origin ToMessage(const origin::Health& health);

// The origins of a cluster's links, opened with this server's own credentials. Thread-safe.
class LinkOrigins {
 public:
  // Each origin's buffers stay within `memory_bytes`.
  explicit LinkOrigins(uint64_t memory_bytes) : memory_bytes_(memory_bytes) {}

  // The same one for as long as the link is reached in the same way.
  [[nodiscard]] Result<std::shared_ptr<origin::Origin>> Open(const pb::Link& link);

  [[nodiscard]] pb::OriginStatus Report();

  // It must not outlive this object or `view`.
  [[nodiscard]] origin::Resolver ResolverFor(cluster::View& view);

 private:
  struct Opened {
    origin::Address address;
    std::shared_ptr<origin::Origin> origin;
  };

  const uint64_t memory_bytes_;
  std::mutex mutex_;
  std::map<LinkId, Opened> opened_;  // Guarded by mutex_.
};

}  // namespace pcache::cli
