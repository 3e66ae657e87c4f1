#pragma once

#include <string>
#include <vector>

#include "cluster/view.h"

namespace pcache::client {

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

  WriteChain(cluster::View& view, BlobId blob, uint32_t stripe)
      : view_(view), blob_(blob), stripe_(stripe) {}

  // Succeeds once some worker has the bytes, and tries for `patience` to find one: a flush sees to
  // the other copies. Fails with kNoSpace, kDenied, kInterrupted, or else kNotCached.
  [[nodiscard]] Status Send(const Parcel& parcel, Duration patience);

  // Those that have all that was sent.
  [[nodiscard]] const std::vector<WorkerId>& members() const { return members_; }

 private:
  Status SendOnce(const Parcel& parcel);
  void Recruit(WorkerId home, std::vector<WorkerId>& waiting) const;
  Result<size_t> Pass(const Parcel& parcel, const std::vector<WorkerId>& workers) const;

  cluster::View& view_;
  const BlobId blob_;
  const uint32_t stripe_;
  std::vector<WorkerId> members_;
  std::vector<WorkerId> refused_;
};

}  // namespace pcache::client
