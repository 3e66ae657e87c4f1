#pragma once

#include <memory>
#include <string>

#include "base/result.h"
#include "connect/settings.h"

namespace pcache::csi {

struct Options {
  std::string name;
  std::string version;
  std::string socket;
  bool controller = false;
  bool node = false;
  connect::Settings cluster;  // For a controller alone. A node borrows its mount's.

  // For a node. The paths are resolved.
  std::string node_id;
  std::string mount;
  std::string state;
  bool label_node = false;
};

// A driver for Kubernetes's Container Storage Interface. It serves until the process ends, and must
// not be destroyed before.
class Driver {
 public:
  [[nodiscard]] static Result<std::unique_ptr<Driver>> Start(const Options& options);
  virtual ~Driver() = default;

  // Returns once the process can end without ending the node's mount.
  virtual void TakeLeave() = 0;
};

}  // namespace pcache::csi
