#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "cluster/view.h"

namespace pcache::client {

// Smaller writes wait for more, or for the flush.
inline constexpr uint64_t kMinParcelBytes = 256 * kKiB;
// A stripe that begins with a full parcel goes to the least busy of this many best holders. By rank
// alone, the workers that draw the most stripes would set the pace of every checkpoint.
inline constexpr size_t kHolderChoices = 3;

// How many of a client's parcels each worker is taking just now. Thread-safe.
class ChainTraffic {
 public:
  void Add(std::span<const WorkerId> workers, int parcels);
  [[nodiscard]] int To(WorkerId worker) const;

 private:
  mutable std::mutex mutex_;
  std::map<WorkerId, int> parcels_;  // Guarded by mutex_.
};

// The workers that one stripe of a written blob goes to, besides the writer's own. The first passes
// the bytes on, so they leave this node once. One that fails is replaced, and the newcomer copies
// what it missed from the others. Not thread-safe.
class WriteChain {
 public:
  struct Parcel {
    uint64_t offset = 0;  // In the stripe.
    ByteView bytes;
    WorkerId home = 0;  // If that has them already.
    std::string grant;
  };

  WriteChain(cluster::View& view, ChainTraffic& traffic, BlobId blob, uint32_t stripe)
      : view_(view), traffic_(traffic), blob_(blob), stripe_(stripe) {}

  // Succeeds once some worker has the bytes, and tries for `patience` to find one: a flush sees to
  // the other copies. Fails with kNoSpace, kDenied, kInterrupted, or else kNotCached.
  [[nodiscard]] Status Send(const Parcel& parcel, Duration patience);

  // Those that have all that was sent.
  [[nodiscard]] const std::vector<WorkerId>& members() const { return members_; }

 private:
  Status SendOnce(const Parcel& parcel);
  void Recruit(const Parcel& parcel, std::vector<WorkerId>& waiting) const;
  // 0 if there is nobody.
  [[nodiscard]] WorkerId ChooseNext(const cluster::Map& map, std::span<const WorkerId> holders,
                                    size_t choices) const;
  Result<size_t> Pass(const Parcel& parcel, const std::vector<WorkerId>& workers) const;

  cluster::View& view_;
  ChainTraffic& traffic_;
  const BlobId blob_;
  const uint32_t stripe_;
  std::vector<WorkerId> members_;
  std::vector<WorkerId> refused_;
};

}  // namespace pcache::client
