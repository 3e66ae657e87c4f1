#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "base/periodic.h"
#include "csi/cluster.h"
#include "csi/records.h"

namespace pcache::csi {

// Keeps on this node's worker the paths that its pods' volumes pin, and lets go of the others. It
// works behind the calls that publish and unpublish, which thus never wait for a worker.
class Pins {
 public:
  using Paths = std::set<std::string>;
  Pins(Cluster& cluster, const std::string& state, std::function<Paths()> wanted);

  // What is wanted may have changed.
  void Wake();

 private:
  Duration Reconcile();
  [[nodiscard]] Status Load(const std::string& path);
  [[nodiscard]] Status Release(const std::string& path);

  Cluster& cluster_;
  const Records held_;  // By path. Written before anything is pinned.
  const std::function<Paths()> wanted_;
  std::atomic<bool> woken_ = false;
  std::map<std::string, Instant> due_;  // When each path is to be loaded next.
  Periodic thread_;
};

}  // namespace pcache::csi
