#pragma once

#include <map>

#include "base/periodic.h"
#include "cluster/fan_out.h"
#include "cluster/view.h"

namespace pcache::jobs {

// Keeps every dirty stripe at its number of copies, reports the files whose stripes are nowhere,
// and finishes drains. It goes over everything as soon as a worker goes down, restarts, drains or
// finds damage, and every few seconds besides. Stops when destroyed.
class Repair {
 public:
  // Files of which some bytes could not be found, and since when.
  using Unseen = std::map<std::pair<LinkId, Ino>, Instant>;

  // `view` must outlive it.
  explicit Repair(cluster::View& view);

 private:
  Duration Step();
  uint64_t HashWorkersHealth();

  cluster::View& view_;
  cluster::FanOut fan_out_;

  // The thread's own.
  uint64_t map_version_ = 0;
  uint64_t health_ = 0;
  Instant next_health_poll_;
  Instant next_pass_;
  Unseen unseen_;
  Periodic thread_;
};

}  // namespace pcache::jobs
