#include "cli/daemon/mount_door.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/log.h"
#include "cli/command_line.h"
#include "client/datasets/tree.h"
#include "connect/state_layout.h"
#include "rpc/daemon_methods.h"
#include "rpc/tracer.h"

namespace pcache::cli {
namespace {

constexpr Duration kLongestLinger = 1min;
constexpr Duration kLastCommitsTime = 10s;

}  // namespace

MountDoor::MountDoor(const MountPlan& plan, const Heritage& heritage, rpc::Dispatcher& dispatcher,
                     Duration detach_time, std::function<void(pb::DaemonStatus&)> describe)
    : plan_(plan),
      heritage_(heritage),
      dispatcher_(dispatcher),
      detach_time_(detach_time),
      describe_(std::move(describe)) {
  using Done = Result<pb::Empty>;
  rpc::ServeTrace(dispatcher);
  dispatcher.Handle(rpc::kDaemonStatus,
                    [this](const pb::Empty&) -> Result<pb::DaemonStatus> { return Report(); });
  dispatcher.Handle(rpc::kLinger, [this](const pb::LingerRequest& request) -> Done {
    linger_until_ = Now() + std::clamp(Duration(request.duration_ns()), {}, kLongestLinger);
    return {};
  });
  dispatcher.Handle(rpc::kDetachMount, [this](const pb::Empty&) -> Done {
    Detach();
    return {};
  });
  dispatcher.Handle(rpc::kStopDaemon, [this](const pb::Empty&) -> Done {
    told_to_stop_ = true;
    return {};
  });
}

Status MountDoor::Open(client::Client& client, uint64_t memory_bytes) {
  // Held until the mount is in place, so that early callers wait rather than find none.
  const std::scoped_lock lock(mount_mutex_);
  server_ = PCACHE_TRY(rpc::Listen(connect::SocketPath(plan_.process.state), dispatcher_));
  with_datasets_ =
      client::WithDatasets(client, {.shared = plan_.allow_other,
                                    .root = plan_.cluster ? plan_.cluster->root() : "/",
                                    .volume_socket = plan_.for_volumes});
  mount_ = PCACHE_TRY(fuse::Start({.directory = plan_.directory,
                                   .device_name = connect::DeviceName(plan_.process.state),
                                   .allow_other = plan_.allow_other,
                                   .read_only = plan_.read_only,
                                   .passthrough = plan_.passthrough,
                                   .verify_always = plan_.node.verify_always(),
                                   .memory_bytes = memory_bytes,
                                   .estate = &heritage_.estate,
                                   .connection = heritage_.connection},
                                  *with_datasets_));
  return {};
}

void MountDoor::Close() {
  Detach();
  server_.reset();
}

int MountDoor::connection() {
  const std::scoped_lock lock(mount_mutex_);
  return mount_ ? mount_->connection() : -1;
}

void MountDoor::Abdicate() {
  const std::scoped_lock lock(mount_mutex_);
  if (mount_) mount_->Abdicate();
  const CancelScope impatience([deadline = Now() + kLastCommitsTime] { return Now() > deadline; });
  if (const Status committed = heritage_.legacy.CommitAll(); !committed) {
    LogWarning("leaving uncommitted writes to the next daemon: {}", committed.error().message);
  }
}

std::string_view MountDoor::deed() const {
  return heritage_.estate.generation() == 0 ? "Mounted" : "Upgraded the mount of";
}

bool MountDoor::Finished() {
  if (told_to_stop_) return true;
  // Never waits, so that signals are still heard while a detach hangs.
  const std::unique_lock lock(mount_mutex_, std::try_to_lock);
  return lock && (!mount_ || mount_->ended()) && Now() > linger_until_.load();
}

pb::DaemonStatus MountDoor::Report() {
  pb::DaemonStatus status;
  status.set_version(std::string(Version()));
  status.set_pid(static_cast<uint32_t>(getpid()));
  status.set_state(plan_.process.state);
  if (describe_) describe_(status);

  const std::scoped_lock lock(mount_mutex_);
  const fuse::Report report = mount_ ? mount_->report() : fuse::Report();
  pb::DaemonStatus::Mount& mount = *status.mutable_mount();
  mount.set_directory(plan_.directory);
  mount.set_passthrough(report.passthrough);
  mount.set_passthrough_obstacle(report.passthrough_obstacle);
  mount.set_passthrough_opens(report.passthrough_opens);
  mount.set_requests(report.requests);
  mount.set_open_files(report.open_files);
  mount.set_nodes(report.nodes);
  mount.set_supervisor_pid(getppid() == heritage_.supervisor ? heritage_.supervisor : 0);
  mount.set_restarts(heritage_.estate.generation());
  return status;
}

void MountDoor::Detach() {
  // The last commits of a write-through mount would otherwise wait for a hung origin.
  const CancelScope impatience([deadline = Now() + detach_time_] { return Now() > deadline; });
  const std::scoped_lock lock(mount_mutex_);
  mount_.reset();
  with_datasets_.reset();
}

}  // namespace pcache::cli
