#pragma once

#include <atomic>
#include <mutex>
#include <span>

#include "base/lru_cache.h"
#include "base/thread_pool.h"
#include "cluster/view.h"
#include "proto/worker.pb.h"

namespace pcache::cluster {

// Reads from one worker and, if that takes far longer than cached reads do, asks others too.
//
// The first call runs on the caller's thread, into the caller's buffer. The others have a thread
// and a buffer of their own, and ask only for what is cached, so that waiting for a slow origin
// never makes a second worker go there. Thread-safe.
class Hedger {
 public:
  explicit Hedger(View& view);

  // `out` is not touched once this has returned.
  [[nodiscard]] Result<pb::ReadBlobReply> Read(WorkerId worker, std::span<const WorkerId> backups,
                                               const pb::ReadBlobRequest& request, ByteBuffer out);

  // How many reads a backup has answered.
  [[nodiscard]] uint64_t hedged_reads() const { return hedged_reads_; }

 private:
  struct Hedge;

  [[nodiscard]] Result<pb::ReadBlobReply> Ask(WorkerId worker, const pb::ReadBlobRequest& request,
                                              ByteBuffer out);
  [[nodiscard]] bool AskBackups(std::span<const WorkerId> backups, pb::ReadBlobRequest request,
                                ByteBuffer out);
  [[nodiscard]] std::shared_ptr<Hedge> Launch(std::span<const WorkerId> backups,
                                              const pb::ReadBlobRequest& request, size_t bytes);
  [[nodiscard]] bool IsSlow(WorkerId worker);
  void NotePace(Duration taken, size_t bytes);

  View& view_;
  std::atomic<uint64_t> hedged_reads_ = 0;
  // About the median for cached reads, in nanoseconds a byte. A lost update does no harm.
  std::atomic<double> pace_ = 1;
  std::mutex mutex_;
  LruCache<WorkerId, Instant> slow_until_;  // Guarded by mutex_.
  ThreadPool threads_;
};

}  // namespace pcache::cluster
