#pragma once

#include <set>
#include <vector>

#include "cluster/fan_out.h"
#include "cluster/view.h"

namespace pcache::jobs {

// The dirty blobs and pieces that the workers hold. No record says that, so they are asked.
class Inventory {
 public:
  struct Copy {
    BlobId id;
    WorkerId worker = 0;
    uint64_t length = 0;
    bool doubtful = false;  // Damaged, or on a disk that is set aside.
  };
  struct Sighting {
    std::vector<WorkerId> holders;  // Draining or not.
    bool doubtful = false;          // Some other copy is.
  };

  // Asks the workers that are up. Fails only if it is cancelled.
  [[nodiscard]] static Result<Inventory> Take(cluster::View& view, cluster::FanOut& fan_out,
                                              const cluster::Map& map);

  // Who has the first `length` bytes of a stripe.
  [[nodiscard]] Sighting Find(BlobId blob, uint32_t stripe, uint32_t length) const;

  [[nodiscard]] const std::vector<Copy>& copies() const { return copies_; }
  // Every worker that could hold something needed has answered, and all their disks work.
  [[nodiscard]] bool complete() const { return complete_; }
  // The workers that had stopped taking bytes when they answered.
  [[nodiscard]] const std::set<WorkerId>& closed() const { return closed_; }

 private:
  std::vector<Copy> copies_;  // In order of id.
  bool complete_ = true;
  std::set<WorkerId> closed_;
};

}  // namespace pcache::jobs
