#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "client/client.h"
#include "proto/job.pb.h"

namespace pcache::jobs {

// Runs the jobs in the master's table, a few at a time, oldest first. Stops when destroyed;
// unfinished jobs resume under the next runner.
class Runner {
 public:
  virtual ~Runner() = default;

  // Looks for new jobs now, rather than in a few seconds. Thread-safe.
  virtual void Wake() = 0;
};

// `lease` names the one that fences its work. `client` must outlive the result.
[[nodiscard]] std::unique_ptr<Runner> StartRunner(client::Client& client,
                                                  std::function<LeaseId()> lease);

// Queues a job on any number of paths in the namespace. It survives a power failure from then on.
[[nodiscard]] Result<pb::Job> Submit(rpc::Channel& master, pb::Job::Kind kind,
                                     std::span<const std::string> paths, uint32_t replicas = 0);

}  // namespace pcache::jobs
