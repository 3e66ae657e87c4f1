#pragma once

#include <map>
#include <mutex>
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
  // Needs mutex_.
  void TellFile(Ino ino);

  const Services& services_;
  OpenFiles& files_;
  std::mutex mutex_;
  // Who may hold a lock and, once that is sure, under which lease. Every close unlocks, and this
  // keeps that from costing a call.
  std::map<Holder, LeaseId> holders_;
};

}  // namespace pcache::client
