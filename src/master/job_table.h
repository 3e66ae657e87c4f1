#pragma once

#include "base/clock.h"
#include "rpc/dispatcher.h"
#include "store/store.h"

namespace pcache::master {

// Registers the methods of rpc/job_methods.h, which keep jobs under the store's keys that start
// with 'J'. Ended jobs and abandoned drafts are pruned as new ones are drafted. `store` and `clock`
// must outlive the calls.
void ServeJobTable(store::Store& store, rpc::Dispatcher& dispatcher,
                   const Clock& clock = SystemClock());

}  // namespace pcache::master
