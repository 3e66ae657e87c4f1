#pragma once

#include <csignal>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/log.h"
#include "cli/daemon/state_directory.h"

namespace pcache::cli {

class MountDoor;

// What a long-lived process runs: a mount or a server.
class Service {
 public:
  virtual ~Service() = default;

  // Tells the user where things are, and of anything amiss.
  [[nodiscard]] virtual Status Announce() = 0;
  // Whether it is time to stop. Never waits, so that signals are still heard.
  [[nodiscard]] virtual bool Finished() = 0;
  // The last work before destruction.
  virtual void WindDown() = 0;
  // Null for a server.
  [[nodiscard]] virtual MountDoor* door() { return nullptr; }
};

struct ProcessPlan {
  std::string state;  // Resolved.
  connect::StateKind kind = connect::StateKind::kOneNode;
  bool foreground = false;
  LogLevel log_level = LogLevel::kInfo;
  std::string http;  // Empty for none.
};

// Returns once the service works. The state directory outlives the result.
using StartService = std::function<Result<std::unique_ptr<Service>>(StateDirectory&)>;

// What goes on around a service. Only `started` is needed.
struct Attendance {
  bool announces = true;
  // Once the service works. If it fails, the service stops.
  std::function<Status(Service&)> started;
  // Several times a second from then on.
  std::function<void(Service&)> running;
  std::function<void()> stopping;
};

// Runs a service until it stops, with the limits, signals and log that it needs. No thread may be
// running yet.
[[nodiscard]] Status Serve(const ProcessPlan& plan, const StartService& start,
                           const Attendance& attendance);

// In the foreground this just calls `body`. Otherwise it forks, and returns once `body` has called
// `started` or has failed.
using ProcessBody = std::function<Status(const std::function<Status()>& started)>;
[[nodiscard]] Status Launch(const ProcessPlan& plan, const ProcessBody& body);

// Lets go of the terminal, or of the pipes that a caller is reading to their end.
[[nodiscard]] Status LeaveCaller(const ProcessPlan& plan);
// For a process that was forked: reports `outcome`, and exits.
[[noreturn]] void ExitWith(const Status& outcome);
// The reverse, for what waitpid says of such a process.
[[nodiscard]] Status OutcomeOfChild(const ProcessPlan& plan, int wait_status);
// Closes all but these and the standard three.
void CloseOtherDescriptors(std::vector<int> kept);
[[nodiscard]] sigset_t StopSignals();

// Launches a service that has no supervisor.
[[nodiscard]] Status RunDaemon(const ProcessPlan& plan, const StartService& start);

}  // namespace pcache::cli
