#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "base/lru_cache.h"
#include "cluster/view.h"
#include "proto/worker.pb.h"
#include "worker/cache.h"

namespace pcache::worker {

// Follows how much other nodes want of each stripe, and keeps this worker's copies in step: it
// claims those that it has come to own, and sheds those that it took only for a crowd. Thread-safe.
class Demand {
 public:
  // A replica is shed once no other node has read it for `linger`.
  Demand(cluster::View& view, WorkerId self, Cache& cache, Duration linger);

  // Call before serving another node. Returns ReadBlobReply's `spread`.
  [[nodiscard]] uint32_t NoteRemote(BlobId id, const pb::ReadBlobRequest& request, uint64_t bytes);
  // What this node reads itself is worth keeping as long as there is room.
  void NoteLocal(BlobId id, ByteRange range);

  void ShedIdle();
  [[nodiscard]] uint64_t CountExtras();

 private:
  struct Stripe {
    BlobId blob;
    uint32_t number = 0;

    [[nodiscard]] ByteRange range() const;
    auto operator<=>(const Stripe&) const = default;
  };
  struct StripeHash {
    size_t operator()(const Stripe& stripe) const { return HashOf(stripe.blob, stripe.number); }
  };
  struct Heat {
    double reads = 0;  // Of the whole stripe, from all who share its demand, fading with time.
    Instant at;
    Instant reviewed_at;
  };

  // Whether it is this worker's own, which it then claims.
  [[nodiscard]] bool Claim(const Stripe& stripe);
  [[nodiscard]] Volume::Holding HoldingOf(const Stripe& stripe);

  cluster::View& view_;
  const WorkerId self_;
  Cache& cache_;
  const Duration linger_;
  std::atomic<bool> has_extras_ = false;

  std::mutex mutex_;  // Guards what follows. Never held over a call to the cache.
  LruCache<Stripe, Heat, StripeHash> heat_;
  std::map<Stripe, Instant> extras_;  // When each was last wanted.
};

}  // namespace pcache::worker
