#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "base/periodic.h"
#include "worker/volume.h"

namespace pcache::worker {

// Checks all of a volume's blocks, slowly and for ever, so that damage is found before a reader
// needs them. The volume deals with what is found. Thread-safe.
class Scrubber {
 public:
  // `pause` comes before each pass.
  Scrubber(Volume& volume, Duration pause);

  // Checks this blob next and at full speed, because someone wants to borrow it.
  void Expedite(BlobId id);

  [[nodiscard]] uint64_t scrubbed_bytes() const { return scrubbed_bytes_; }

 private:
  [[nodiscard]] Duration Step();
  [[nodiscard]] BlobId NextExpedited();

  Volume& volume_;
  const Duration pause_;
  std::atomic<uint64_t> scrubbed_bytes_ = 0;

  std::mutex mutex_;
  std::set<BlobId> expedited_;  // Guarded by mutex_.

  // The thread's own.
  Instant resume_at_;
  size_t cursor_ = 0;
  BlobId current_;
  uint64_t offset_ = 0;
  Periodic thread_;
};

}  // namespace pcache::worker
