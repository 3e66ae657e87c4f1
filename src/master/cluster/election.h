#pragma once

#include <atomic>
#include <memory>

#include "base/periodic.h"
#include "master/cluster/cluster_master.h"
#include "master/transaction.h"

namespace pcache::master {

// Makes one master the leader, through a record that the leader keeps rewriting. The others take
// over when it is deleted, or stays unchanged for a while by their own clocks.
//
// Every master serves clients all the time; the leader only runs the chores and schedules the jobs.
// A deposed one may not know yet, so that work is all safe to do twice.
class Election {
 public:
  static constexpr Duration kRenewal = 500ms;
  static constexpr Duration kTakeover = 2500ms;

  // Keeps `leading` up to date. It and `store` must outlive the election.
  Election(store::Store& store, uint64_t self, ClusterMaster::Lead lead,
           std::atomic<bool>& leading);
  // Resigns.
  ~Election();
  Election(const Election&) = delete;
  Election& operator=(const Election&) = delete;

 private:
  Duration Step();
  Status Contend();
  Status Take(Transaction& txn, const pb::Leader& previous);
  Status Resign();
  void RunDuties();

  store::Store& store_;
  const uint64_t self_;
  const ClusterMaster::Lead lead_;
  std::atomic<bool>& leading_;
  std::atomic<LeaseId> term_ = 0;  // Ours, or 0.

  // The contender's own.
  Revision seen_ = 0;
  Instant seen_at_ = Now();

  // The duties' own. They start and stop apart, since that can take longer than a takeover.
  LeaseId duties_term_ = 0;
  std::shared_ptr<void> duties_;

  std::optional<Periodic> duty_keeper_;
  std::optional<Periodic> contender_;
};

}  // namespace pcache::master
