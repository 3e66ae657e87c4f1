#pragma once

#include "base/clock.h"
#include "master/transaction.h"
#include "proto/cluster.pb.h"
#include "proto/job.pb.h"
#include "rpc/dispatcher.h"
#include "store/store.h"

namespace pcache::master {

using KeyFinder = std::function<Result<pb::Key>(std::string_view access_key)>;

// Registers the methods of rpc/job_methods.h, which keep jobs under the store's keys that start
// with 'J'. Ended jobs and abandoned drafts are pruned as new ones are drafted. A key sees only its
// own jobs, on its own path. `store` and `clock` must outlive the calls.
void ServeJobTable(store::Store& store, rpc::Dispatcher& dispatcher,
                   const Clock& clock = SystemClock(), KeyFinder find_key = {});

// The job, if `lease` is alive and runs it. `txn` commits only while that is so.
[[nodiscard]] Result<pb::Job> FenceJob(Transaction& txn, uint64_t id, LeaseId lease);

}  // namespace pcache::master
