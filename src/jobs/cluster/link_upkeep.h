#pragma once

#include <map>
#include <optional>

#include "cluster/fan_out.h"
#include "cluster/link_channel.h"
#include "cluster/view.h"
#include "jobs/upkeep/persister.h"

namespace pcache::jobs {

// What the leader does for one link: hands its queued keys to the workers' executors, and collects
// its unlinked files. Stops when destroyed.
class LinkUpkeep {
 public:
  // `view` and `fan_out` must outlive it.
  LinkUpkeep(cluster::View& view, cluster::FanOut& fan_out, LinkId link);

 private:
  Result<bool> HandOut(const pb::ListWorkReply& due, Revision uploaded_before);
  [[nodiscard]] WorkerId ChooseExecutor(const cluster::Map& map, const std::string& key,
                                        BlobId blob, WorkerId claimant) const;
  Status Watch();
  Status Collect();

  cluster::View& view_;
  cluster::FanOut& fan_out_;
  const LinkId link_;
  cluster::LinkChannel master_;

  // The persister's own: workers that could not reach the origin or the masters, and until when.
  std::map<WorkerId, Instant> shunned_;
  std::optional<Revision> watched_;  // The watcher's own.
  Persister persister_;
  Periodic watcher_;
  Periodic collector_;
};

}  // namespace pcache::jobs
