#pragma once

#include <functional>
#include <memory>
#include <string>

#include "master/job_table.h"
#include "master/master.h"

namespace pcache::master {

// What the table of datasets works with. All of it must outlive the calls.
struct DatasetTable {
  // The one that has the jobs and the links' records.
  store::Store& store;
  std::function<Result<std::shared_ptr<Context>>(LinkId)> open_link;
  // In a cluster, for keys and their grants.
  KeyFinder find_key;
  std::string secret;
  const Clock* clock = &SystemClock();
};

// Registers the methods of rpc/dataset_methods.h and rpc/shelf_methods.h, which keep datasets under
// the store's keys that start with 'G'. A key sees a dataset only if it reaches its whole scope.
void ServeDatasetTable(const DatasetTable& table, rpc::Dispatcher& dispatcher);
// The same on one node.
void ServeDatasetTable(Master& master, rpc::Dispatcher& dispatcher);

// For a link that has been removed. Its origin keeps them, so they can be recovered.
[[nodiscard]] Status ForgetDatasetsOf(store::Store& store, LinkId link);

}  // namespace pcache::master
