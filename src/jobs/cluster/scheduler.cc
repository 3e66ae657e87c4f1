// Beside the leader: the upkeep of each link, as links come and go, and the repair of them all.

#include <map>

#include "jobs/cluster/cluster_jobs.h"
#include "jobs/cluster/link_upkeep.h"
#include "jobs/cluster/repair.h"

namespace pcache::jobs {
namespace {

constexpr size_t kMaxSchedulerCalls = 64;

class Scheduler final : public Upkeep {
 public:
  explicit Scheduler(cluster::View& view)
      : view_(view), repair_(view), follower_("links", [this] { return FollowLinks(); }) {}

 private:
  Duration FollowLinks() {
    const auto map = view_.map();
    std::erase_if(links_, [&](const auto& entry) { return map->FindLink(entry.first) == nullptr; });
    for (const pb::Link& link : map->message().links()) {
      links_.try_emplace(link.id(), view_, fan_out_, link.id());
    }
    return 100ms;
  }

  cluster::View& view_;
  cluster::FanOut fan_out_{"scheduler", kMaxSchedulerCalls};
  std::map<LinkId, LinkUpkeep> links_;  // The follower's own.
  Repair repair_;
  Periodic follower_;
};

}  // namespace

std::unique_ptr<Upkeep> StartScheduler(cluster::View& view) {
  return std::make_unique<Scheduler>(view);
}

}  // namespace pcache::jobs
