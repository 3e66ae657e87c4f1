#pragma once

#include <set>

#include "base/periodic.h"
#include "cluster/fan_out.h"
#include "cluster/view.h"

namespace pcache::jobs {

// Keeps every dirty stripe at its number of copies, reports the files whose stripes are nowhere,
// and finishes drains. It goes over everything as soon as a worker goes down, restarts, drains or
// finds damage, and every few seconds besides. Stops when destroyed.
class Repair {
 public:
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
  std::set<std::pair<LinkId, Ino>> unseen_;  // Files that the last pass could not find all of.
  Periodic thread_;
};

}  // namespace pcache::jobs
