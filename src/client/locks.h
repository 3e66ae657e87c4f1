#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "client/legacy.h"
#include "client/open_files.h"

namespace pcache::client {

// flock and fcntl locks. The master keeps them, under this client's lease. Thread-safe.
class Locks {
 public:
  // `legacy` may be null.
  Locks(const Services& services, OpenFiles& files, const Legacy* legacy);

  [[nodiscard]] Status Set(Ino ino, const FileLock& lock, bool wait);
  [[nodiscard]] Result<FileLock> Test(Ino ino, const FileLock& lock);
  // Ends the inherited locks on files that nobody has opened again. For one thread.
  void EndUnclaimed();

 private:
  using Holder = std::tuple<Ino, uint64_t, bool>;  // File, owner and kind.

  pb::LockRequest RequestToTake(Ino ino, const FileLock& lock);
  Status Unlock(Ino ino, const FileLock& lock);
  // These need mutex_.
  void NoteHolder(const Holder& holder, LeaseId lease);
  void TellFile(Ino ino);

  const Services& services_;
  OpenFiles& files_;
  std::vector<Holder> inherited_;
  std::mutex mutex_;
  // Who may hold a lock and, once that is sure, under which lease. Every close unlocks, and this
  // keeps that from costing a call.
  std::map<Holder, LeaseId> holders_;
  std::map<Holder, Estate::Note> notes_;  // From before each asks until it has surely let go.
};

}  // namespace pcache::client
