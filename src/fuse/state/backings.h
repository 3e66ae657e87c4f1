#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "client/file.h"
#include "fuse/wire/kernel.h"

namespace pcache::fuse {

// The cache files that are registered with the kernel for passthrough. Thread-safe.
//
// A mapping of a passthrough handle outlives the handle's RELEASE, and all that it keeps alive in
// FUSE is the node. So a cache file stays borrowed until the kernel forgets that node.
class Backings {
 public:
  explicit Backings(Kernel& kernel) : kernel_(kernel) {}

  // Why passthrough is off; empty while it is on.
  [[nodiscard]] std::string obstacle() const;
  void Disable(std::string obstacle);

  // Returns 0 if passthrough is off or the kernel refuses this file.
  [[nodiscard]] BackingId Register(const client::Descriptor& descriptor);
  // One of these two follows each registration.
  void Keep(NodeId node, BackingId backing, std::unique_ptr<client::Descriptor> descriptor);
  void Abandon(BackingId backing) { kernel_.CloseBacking(backing); }

  void Forget(NodeId node);

 private:
  struct Kept {
    BackingId backing = 0;
    std::unique_ptr<client::Descriptor> descriptor;
  };

  Kernel& kernel_;
  mutable std::mutex mutex_;  // Guards everything below.
  std::unordered_map<NodeId, Kept> kept_;
  std::string obstacle_;
  bool disabled_ = false;
};

}  // namespace pcache::fuse
