#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <vector>

#include "base/estate.h"
#include "base/ids.h"
#include "base/result.h"
#include "fuse/wire/protocol.h"

namespace pcache::fuse {

struct LockOwner {
  Ino ino = 0;
  bool flock = false;
  uint64_t id = 0;

  auto operator<=>(const LockOwner&) const = default;
};

// Who may hold locks through this mount, and by which handle, so that closing can end them. The
// locks themselves are the master's. Thread-safe.
class LockOwners {
 public:
  // With an `estate` it keeps them there too, and begins with what that has.
  explicit LockOwners(Estate* estate = nullptr);

  // Call before asking for a lock. It waits out a release of the same owner's earlier locks, which
  // would otherwise take the new one with it.
  [[nodiscard]] Status Add(const LockOwner& owner, HandleId handle);

  // Each says whose locks, if anyone's, the caller must end and then pass to Released.
  [[nodiscard]] bool BeginRelease(const LockOwner& owner);
  [[nodiscard]] std::vector<LockOwner> BeginRelease(Ino ino, HandleId handle);
  void Released(const LockOwner& owner);

  [[nodiscard]] bool Any(Ino ino) const;
  [[nodiscard]] bool AnyBesides(const LockOwner& owner) const;
  [[nodiscard]] bool AnyReleasing(Ino ino) const;

 private:
  struct Holding {
    HandleId handle = 0;  // The last one used.
    bool releasing = false;
    Estate::Note note;
  };

  Estate* const estate_;
  mutable std::mutex mutex_;
  std::condition_variable released_;
  std::map<LockOwner, Holding> owners_;  // Guarded by mutex_.
};

}  // namespace pcache::fuse
