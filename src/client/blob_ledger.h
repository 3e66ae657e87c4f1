#pragma once

#include <mutex>
#include <set>

#include "base/ids.h"
#include "proto/inode.pb.h"

namespace pcache::client {

// Names the blobs that a client writes, and knows which of them it may still commit. Thread-safe.
class BlobLedger {
 public:
  // `head` is the worker on this node, or 0. An `inherited` lease's blobs all count as finished.
  explicit BlobLedger(WorkerId head, const pb::BlobsInUse& inherited = {});

  [[nodiscard]] BlobId Begin(LeaseId lease);
  // Call only when no commit of it can take effect any more.
  void Finish(BlobId blob);

  // For the master. Says that a blob is finished only if it is.
  [[nodiscard]] pb::BlobsInUse Report() const;
  // Grows with each Finish.
  [[nodiscard]] uint64_t finished() const;

 private:
  const WorkerId head_;
  const uint64_t first_;

  mutable std::mutex mutex_;  // Guards the two below.
  uint64_t count_;
  std::set<uint64_t> open_;  // Counted from first_.
};

}  // namespace pcache::client
