#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "cli/daemon/heritage.h"
#include "cli/daemon/plan.h"
#include "fuse/mount.h"
#include "rpc/dispatcher.h"
#include "rpc/socket.h"

namespace pcache::cli {

// A client's mount, and the control socket by which commands ask about it and end it.
class MountDoor {
 public:
  // Adds the control methods to `dispatcher`. `describe` adds what else a status should say. The
  // last commits of a mount that ends get `detach_time`. The references must outlive the door.
  MountDoor(const MountPlan& plan, const Heritage& heritage, rpc::Dispatcher& dispatcher,
            Duration detach_time, std::function<void(pb::DaemonStatus&)> describe);

  // Returns once the mount works. `client` must outlive the door.
  [[nodiscard]] Status Open(client::Client& client, uint64_t memory_bytes);
  // Ends the mount, commits what was written through it, and stops listening.
  void Close();

  // To the kernel; -1 once the mount has ended.
  [[nodiscard]] int connection();
  // Leaves the mount to a successor, for a process that is about to exit with no destruction.
  void Abdicate();

  // "Mounted" or "Upgraded the mount of", to begin an announcement.
  [[nodiscard]] std::string_view deed() const;
  [[nodiscard]] bool told_to_stop() const { return told_to_stop_; }
  // Whether it was told to stop, or its mount has ended and nobody is waiting on it.
  [[nodiscard]] bool Finished();

 private:
  [[nodiscard]] pb::DaemonStatus Report();
  void Detach();

  const MountPlan& plan_;
  const Heritage& heritage_;
  rpc::Dispatcher& dispatcher_;
  const Duration detach_time_;
  const std::function<void(pb::DaemonStatus&)> describe_;
  std::atomic<bool> told_to_stop_ = false;
  std::atomic<Instant> linger_until_;

  std::mutex mount_mutex_;  // Guards the next two.
  std::unique_ptr<client::Client> with_datasets_;
  std::unique_ptr<fuse::Mount> mount_;
  std::unique_ptr<rpc::Server> server_;
};

}  // namespace pcache::cli
