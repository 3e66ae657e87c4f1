#include "fuse/state/lock_owners.h"

#include <algorithm>
#include <limits>

#include "base/cancel.h"

namespace pcache::fuse {
namespace {

template <typename Owners>
auto OwnersOfFile(Owners& owners, Ino ino) {
  const LockOwner last{.ino = ino, .flock = true, .id = std::numeric_limits<uint64_t>::max()};
  return std::ranges::subrange(owners.lower_bound({.ino = ino}), owners.upper_bound(last));
}

}  // namespace

Status LockOwners::Add(const LockOwner& owner, HandleId handle) {
  std::unique_lock lock(mutex_);
  PCACHE_TRY(WaitUntil(released_, lock, Instant::max(), [&] {
    const auto found = owners_.find(owner);
    return found == owners_.end() || !found->second.releasing;
  }));
  owners_[owner].handle = handle;
  return {};
}

bool LockOwners::BeginRelease(const LockOwner& owner) {
  const std::scoped_lock lock(mutex_);
  const auto found = owners_.find(owner);
  return found != owners_.end() && !std::exchange(found->second.releasing, true);
}

std::vector<LockOwner> LockOwners::BeginRelease(Ino ino, HandleId handle) {
  const std::scoped_lock lock(mutex_);
  std::vector<LockOwner> owners;
  for (auto& [owner, holding] : OwnersOfFile(owners_, ino)) {
    if (holding.handle == handle && !std::exchange(holding.releasing, true)) {
      owners.push_back(owner);
    }
  }
  return owners;
}

void LockOwners::Released(const LockOwner& owner) {
  const std::scoped_lock lock(mutex_);
  owners_.erase(owner);
  released_.notify_all();
}

bool LockOwners::Any(Ino ino) const {
  const std::scoped_lock lock(mutex_);
  return !OwnersOfFile(owners_, ino).empty();
}

bool LockOwners::AnyBesides(const LockOwner& owner) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(OwnersOfFile(owners_, owner.ino),
                             [&](const auto& item) { return item.first != owner; });
}

bool LockOwners::AnyReleasing(Ino ino) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(OwnersOfFile(owners_, ino),
                             [](const auto& item) { return item.second.releasing; });
}

}  // namespace pcache::fuse
