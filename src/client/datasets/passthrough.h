#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/thread_pool.h"
#include "client/datasets/supply.h"

namespace pcache::client {

// Lends the cache files of a version's large files. Whoever reads one goes round the manifest's
// hashes, so each is checked against them before it is first lent. Thread-safe.
class Passthrough {
 public:
  // The references must outlive it.
  Passthrough(const dataset::Manifest& manifest, Supply& supply);

  // Follows File::Borrow. A very large file fails until it has been checked in the background.
  [[nodiscard]] Result<std::unique_ptr<Descriptor>> Borrow(dataset::FileIndex file, Lend lend);

 private:
  // Tells a cache file from its successor, and from itself after a write.
  struct Stamp {
    uint64_t device = 0;
    uint64_t inode = 0;
    int64_t changed_ns = 0;

    bool operator==(const Stamp&) const = default;
  };
  struct Verdict {
    Stamp stamp;
    bool sound = false;  // Not while it is being checked.
  };

  [[nodiscard]] Status Check(dataset::FileIndex file, const Descriptor& lent, const Stamp& stamp);
  [[nodiscard]] Status CheckPieces(dataset::FileIndex file, int fd) const;

  const dataset::Manifest& manifest_;
  Supply& supply_;
  std::mutex mutex_;
  std::map<dataset::FileIndex, Verdict> verdicts_;  // Guarded by mutex_.
  ThreadPool checker_;
};

}  // namespace pcache::client
