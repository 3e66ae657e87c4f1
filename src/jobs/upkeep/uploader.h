#pragma once

#include <atomic>
#include <mutex>
#include <set>
#include <string>

#include "base/thread_pool.h"
#include "client/client.h"
#include "origin/origin.h"
#include "proto/upkeep.pb.h"

namespace pcache::jobs {

// Does what one link's queued keys need: in parallel, one piece of work for a key at a time, under
// its client's lease. Thread-safe.
class Uploader {
 public:
  static constexpr size_t kParallel = 32;

  // `worker` is the one it runs beside, in a cluster. There another uploader takes over when the
  // lease ends, so this one stops in time, and owns up to what may have landed too late.
  Uploader(client::LinkClient& client, origin::Resolver origins, WorkerId worker,
           size_t max_queued);

  // Waits for room for the keys that it does not have yet. Returns false, perhaps having taken only
  // a few, if the origin seems to be down.
  [[nodiscard]] Result<bool> Take(const google::protobuf::RepeatedPtrField<std::string>& keys,
                                  Revision uploaded_before);
  [[nodiscard]] bool idle();

 private:
  void Persist(const std::string& key, Revision uploaded_before);
  Result<pb::FinishWorkRequest> Perform(const pb::Work& work, LeaseId lease);
  Status Finish(const pb::FinishWorkRequest& finish);
  Status ReportLate(const std::string& key, const pb::Work& work);
  void Forget(const std::string& key);

  client::LinkClient& client_;
  const origin::Resolver origins_;
  const WorkerId worker_;

  std::mutex mutex_;
  std::set<std::string> in_flight_;  // Guarded by mutex_.
  std::atomic<Instant> down_until_;  // The origin counts as down, unless it answers before.
  ThreadPool pool_;
};

}  // namespace pcache::jobs
