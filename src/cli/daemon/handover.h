#pragma once

#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "cli/daemon/plan.h"
#include "csi/keeper.h"
#include "rpc/frame.h"

namespace pcache::cli {

// How a newer supervisor takes a mount from an older one. The older keeps its own copies of both
// descriptors, and goes on if the newer does not confirm.

using csi::Holdings;

// The newer one's end.
class TakeOver {
 public:
  // Returns once the older one's daemon has gone.
  [[nodiscard]] static Result<std::unique_ptr<TakeOver>> Begin(const MountPlan& plan,
                                                               Holdings& holdings);
  // Returns once the older one has gone.
  void Confirm();

 private:
  explicit TakeOver(UniqueFd socket) : peer_(std::move(socket)) {}

  rpc::Connection peer_;
};

// The older one's end.
class HandOver {
 public:
  explicit HandOver(UniqueFd socket) : peer_(std::move(socket)) {}

  // Hears the request. If it is to be refused, tells the caller why.
  [[nodiscard]] bool Admit(const MountPlan& plan, pid_t daemon);
  // Returns whether the newer one has confirmed.
  [[nodiscard]] bool Give(const Holdings& holdings);

 private:
  rpc::Connection peer_;
};

}  // namespace pcache::cli
