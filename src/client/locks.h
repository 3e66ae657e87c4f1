#pragma once

#include <mutex>
#include <set>
#include <tuple>

#include "client/open_files.h"

namespace pcache::client {

// flock and fcntl locks. The master keeps them, under this client's lease. Thread-safe.
class Locks {
 public:
  Locks(const Services& services, OpenFiles& files) : services_(services), files_(files) {}

  [[nodiscard]] Status Set(Ino ino, const FileLock& lock, bool wait);
  [[nodiscard]] Result<FileLock> Test(Ino ino, const FileLock& lock);

 private:
  using Holder = std::tuple<Ino, uint64_t, bool>;  // File, owner and kind.

  pb::LockRequest RequestToTake(Ino ino, const FileLock& lock);
  Status Unlock(Ino ino, const FileLock& lock);

  const Services& services_;
  OpenFiles& files_;
  std::mutex mutex_;
  // Who may hold a lock. Every close unlocks, and this keeps that from costing a call.
  std::set<Holder> holders_;
};

}  // namespace pcache::client
