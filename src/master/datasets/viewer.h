#pragma once

#include <optional>

#include "master/datasets/table.h"
#include "proto/dataset.pb.h"

namespace pcache::master {

// The table of datasets as one caller may see it, at one moment. To a key, a dataset whose scope it
// does not reach does not exist, and blobs come with grants.
class DatasetViewer {
 public:
  [[nodiscard]] static Result<DatasetViewer> For(const DatasetTable& table,
                                                 const rpc::Payload& payload);

  [[nodiscard]] Result<pb::DatasetReply> Get(const pb::DatasetRef& ref);
  [[nodiscard]] Result<pb::ListDatasetsReply> List(const pb::ListDatasetsRequest& request);
  [[nodiscard]] Result<pb::ListVersionsReply> ListVersions(const pb::ListVersionsRequest& request);
  [[nodiscard]] Result<pb::LocateObjectsReply> Locate(const pb::LocateObjectsRequest& request);

 private:
  DatasetViewer(const DatasetTable& table, std::optional<pb::Key> key, Transaction txn)
      : table_(table), key_(std::move(key)), txn_(std::move(txn)) {}

  [[nodiscard]] bool Sees(const pb::Dataset& dataset) const;
  [[nodiscard]] Result<pb::Dataset> Find(std::string_view name);
  void Grant(pb::Blob& blob) const;

  const DatasetTable& table_;
  std::optional<pb::Key> key_;  // Nothing for an administrator.
  Transaction txn_;
};

}  // namespace pcache::master
