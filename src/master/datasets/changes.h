#pragma once

#include "master/transaction.h"
#include "proto/shelf.pb.h"

// What jobs do to the table of datasets. The requests have the contracts.
namespace pcache::master {

[[nodiscard]] Status PublishVersion(Transaction& txn, const pb::PublishVersionRequest& request);
[[nodiscard]] Status DropVersions(Transaction& txn, const pb::DropVersionsRequest& request);
[[nodiscard]] Status ForgetDataset(Transaction& txn, const pb::ForgetDatasetRequest& request);
[[nodiscard]] Result<pb::Dataset> TagVersion(Transaction& txn,
                                             const pb::TagVersionRequest& request);

}  // namespace pcache::master
