#include "fuse/state/backings.h"

namespace pcache::fuse {

std::string Backings::obstacle() const {
  const std::scoped_lock lock(mutex_);
  return obstacle_;
}

void Backings::Disable(std::string obstacle) {
  const std::scoped_lock lock(mutex_);
  obstacle_ = std::move(obstacle);
  disabled_ = true;
}

BackingId Backings::Register(const client::Descriptor& descriptor) {
  const std::scoped_lock lock(mutex_);
  if (disabled_) return 0;
  // A refusal may concern only one cache disk, so the next file is tried again.
  const Result<BackingId> backing = kernel_.OpenBacking(descriptor.fd());
  obstacle_ = backing ? "" : backing.error().message;
  return backing.value_or(0);
}

void Backings::Keep(NodeId node, BackingId backing,
                    std::unique_ptr<client::Descriptor> descriptor) {
  const std::scoped_lock lock(mutex_);
  kept_.emplace(node, Kept{.backing = backing, .descriptor = std::move(descriptor)});
}

void Backings::Forget(NodeId node) {
  std::unique_lock lock(mutex_);
  const auto forgotten = kept_.extract(node);
  lock.unlock();  // Giving a descriptor back is a call to the worker.
  if (!forgotten.empty()) kernel_.CloseBacking(forgotten.mapped().backing);
}

}  // namespace pcache::fuse
