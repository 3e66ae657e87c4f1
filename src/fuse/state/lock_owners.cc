#include "fuse/state/lock_owners.h"

#include <algorithm>
#include <limits>

#include "base/cancel.h"
#include "proto/estate.pb.h"

namespace pcache::fuse {
namespace {

template <typename Owners>
auto OwnersOfFile(Owners& owners, Ino ino) {
  const LockOwner last{.ino = ino, .flock = true, .id = std::numeric_limits<uint64_t>::max()};
  return std::ranges::subrange(owners.lower_bound({.ino = ino}), owners.upper_bound(last));
}

}  // namespace

LockOwners::LockOwners(Estate* estate) : estate_(estate) {
  if (estate == nullptr) return;
  for (auto& [note, kept] : estate->Inherit<pb::LockOwnerNote>(Estate::Kind::kLockOwner)) {
    owners_[{.ino = kept.ino(), .flock = kept.flock(), .id = kept.owner()}] = {
        .handle = kept.handle(), .note = std::move(note)};
  }
}

Status LockOwners::Add(const LockOwner& owner, HandleId handle) {
  std::unique_lock lock(mutex_);
  PCACHE_TRY(WaitUntil(released_, lock, Instant::max(), [&] {
    const auto found = owners_.find(owner);
    return found == owners_.end() || !found->second.releasing;
  }));
  Holding& holding = owners_[owner];
  holding.handle = handle;
  if (!holding.note) holding.note = {estate_, Estate::Kind::kLockOwner};
  pb::LockOwnerNote kept;
  kept.set_ino(owner.ino);
  kept.set_owner(owner.id);
  kept.set_flock(owner.flock);
  kept.set_handle(handle);
  holding.note.Write(kept);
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
