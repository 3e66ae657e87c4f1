#include "cli/daemon/leader_jobs.h"

#include "base/periodic.h"
#include "client/namespace.h"
#include "jobs/checkpoints/keeper.h"
#include "jobs/cluster/cluster_jobs.h"
#include "jobs/custody/custodian.h"

namespace pcache::cli {
namespace {

// Nobody tells the leader of a new job, since the master that took it may be another.
constexpr Duration kLeaderJobLook = 250ms;

class LeaderJobs {
 public:
  LeaderJobs(cluster::View& view, jobs::RunnerOptions options)
      : scheduler_(jobs::StartScheduler(view)),
        looker_("leader-jobs", [this, &view, options = std::move(options)] {
          if (runner_) {
            runner_->Wake();
          } else if (auto client =
                         client::ConnectNamespace(view, {.memory_bytes = options.memory_bytes})) {
            client_ = *std::move(client);
            runner_ = jobs::StartRunner(*client_, options);
            keeper_ = jobs::StartCheckpointKeeper(*client_);
            custodian_ = jobs::StartCustodian(*client_, [this] { runner_->Wake(); });
          }
          return kLeaderJobLook;
        }) {}

 private:
  std::unique_ptr<jobs::Upkeep> scheduler_;
  std::unique_ptr<client::Client> client_;
  std::unique_ptr<jobs::Runner> runner_;
  std::shared_ptr<void> keeper_;
  std::shared_ptr<void> custodian_;
  Periodic looker_;
};

}  // namespace

std::shared_ptr<void> StartLeaderJobs(cluster::View& view, jobs::RunnerOptions options) {
  return std::make_shared<LeaderJobs>(view, std::move(options));
}

}  // namespace pcache::cli
