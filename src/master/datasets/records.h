#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "master/transaction.h"
#include "proto/dataset.pb.h"

// The records of the table of datasets; docs/formats/metadata.md describes them. Every change to a
// dataset's versions also writes its own record, so depending on that one covers them all.
namespace pcache::master {

inline constexpr uint32_t kDatasetFormat = 1;
inline constexpr char kDatasetPrefix[] = "Gd";

[[nodiscard]] std::string DatasetKey(std::string_view name);
[[nodiscard]] std::string VersionsPrefix(std::string_view name);
[[nodiscard]] std::string VersionKey(std::string_view name, uint64_t number);

// A later format is kUnsupported.
[[nodiscard]] Result<std::optional<pb::Dataset>> GetDatasetRecord(Transaction& txn,
                                                                  std::string_view name);
[[nodiscard]] Result<std::optional<pb::DatasetVersion>> GetVersionRecord(Transaction& txn,
                                                                         std::string_view name,
                                                                         uint64_t number);
[[nodiscard]] Result<std::optional<pb::DatasetVersion>> GetLatestVersion(
    Transaction& txn, const pb::Dataset& dataset);

[[nodiscard]] std::unexpected<Error> NoSuchDataset(std::string_view name);
[[nodiscard]] std::unexpected<Error> NoSuchVersion(std::string_view name, std::string_view version);

// Runs `change` until it commits or fails. It is durable once this returns.
[[nodiscard]] Status ChangeDatasets(store::Store& store,
                                    const std::function<Status(Transaction&)>& change);

}  // namespace pcache::master
