#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cli/daemon/node.h"
#include "cli/daemon/plan.h"
#include "cli/daemon/state_directory.h"
#include "fuse/mount.h"
#include "jobs/runner.h"
#include "rpc/socket.h"

namespace pcache::cli {

// The process behind a mount: a node, with the mount and the control socket as its doors.
class Daemon {
 public:
  // Returns once the mount works. Call it before any thread starts. `state` must outlive the
  // result.
  [[nodiscard]] static Result<std::unique_ptr<Daemon>> Start(MountPlan plan, StateDirectory& state);
  ~Daemon();
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;

  // Tells the user where things are, and of anything amiss.
  [[nodiscard]] Status Announce();

  // Whether it was told to stop, or its mount has ended and nobody is waiting on it.
  [[nodiscard]] bool Finished();

  // Ends the mount and, unless it was told to stop, gives uploads a few seconds.
  void WindDown();

 private:
  Daemon(MountPlan plan, StateDirectory& state) : plan_(std::move(plan)), state_(state) {}
  [[nodiscard]] Status ReachOrigin(bool known_to_work);
  void ServeControlMethods();
  [[nodiscard]] pb::DaemonStatus Report();
  void Detach();

  MountPlan plan_;
  StateDirectory& state_;
  std::vector<std::string> warnings_;
  std::atomic<bool> told_to_stop_ = false;
  std::atomic<Instant> linger_until_;

  // Each of these uses those above it.
  rpc::Dispatcher dispatcher_;
  std::shared_ptr<origin::Origin> origin_;
  std::unique_ptr<Node> node_;
  std::unique_ptr<jobs::Runner> runner_;
  std::mutex mount_mutex_;
  std::unique_ptr<fuse::Mount> mount_;  // Guarded by mount_mutex_.
  std::unique_ptr<rpc::Server> server_;
};

}  // namespace pcache::cli
