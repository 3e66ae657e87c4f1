#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "client/datasets/local_objects.h"

namespace pcache::client {

// Decides what to fetch of a version besides the bytes that are being read. Thread-safe.
//
// If the version fits the cache, a miss brings in its whole pack, since an epoch will want the
// rest. If not, that would push out packs for ones that are evicted before they are read. Then only
// hints and readers that go through a pack in order are fetched for, as read-ahead, which the
// worker paces and which displaces nothing that earns hits.
class Loader {
 public:
  // The references must outlive it.
  Loader(const dataset::Manifest& manifest, Supply& supply, LocalObjects& local);

  // Returns at once.
  void Prefetch(std::span<const dataset::ObjectIndex> objects);

  // Call it for each piece that is read, mapped or not. Takes no lock, and soon only reads.
  void NoteRead(const Piece& piece) {
    std::atomic<int64_t>& owed = owed_bytes_[piece.object];
    if (const int64_t left = owed.load(std::memory_order_relaxed); left > 0) {
      owed.store(left - std::max(std::ssize(piece.out), kLeastWorth), std::memory_order_relaxed);
    }
  }
  // Call it before asking the workers for these, with the reach that it returns.
  [[nodiscard]] pb::Reach NoteMisses(std::span<const Piece> pieces);

 private:
  // What a read of the smallest file is worth, in bytes.
  static constexpr ptrdiff_t kLeastWorth = 16 * kKiB;

  enum class Fit : uint8_t { kThisNode, kCluster, kNowhere };
  struct State {
    uint64_t size = 0;
    bool is_copy = false;
    bool loading = false;
    Instant passing_until;
    // Of a reader that goes through it in order.
    uint32_t run = 0;
    uint64_t read_until = 0;
    uint64_t fetched_until = 0;
  };

  [[nodiscard]] Fit CurrentFit();
  [[nodiscard]] Result<Fit> MeasureFit();
  // These two need the mutex.
  void Enqueue(dataset::ObjectIndex object);
  [[nodiscard]] std::optional<ByteRange> Follow(const Piece& piece);

  void Load();
  void TakeHint(std::span<const dataset::ObjectIndex> objects);

  const dataset::Manifest& manifest_;
  Supply& supply_;
  LocalObjects& local_;
  // What must be read of an object before it is loaded again. So whatever else is in the cache, and
  // however it is read, loading costs at most about twice what is read.
  std::vector<std::atomic<int64_t>> owed_bytes_;

  std::mutex mutex_;           // Guards what follows. Never held over a call.
  std::vector<State> states_;  // Empty until the fit has been measured.
  uint64_t total_bytes_ = 0;
  Fit fit_ = Fit::kNowhere;
  Instant measure_at_;
  std::deque<dataset::ObjectIndex> queue_;

  ThreadPool loaders_;
  ThreadPool hints_;
};

}  // namespace pcache::client
