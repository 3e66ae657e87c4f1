#include "master/datasets/records.h"

#include "base/cancel.h"
#include "master/keys.h"

namespace pcache::master {
namespace {

template <typename T>
Result<std::optional<T>> GetReadable(Transaction& txn, const std::string& key,
                                     Transaction::Depend depend) {
  auto record = PCACHE_TRY(txn.Get<T>(key, depend));
  if (!record || record->format() == kDatasetFormat) return record;
  return Fail(Code::kUnsupported, "that dataset was made by a later version of PCache");
}

}  // namespace

std::string DatasetKey(std::string_view name) { return std::string(kDatasetPrefix).append(name); }

std::string VersionsPrefix(std::string_view name) {
  return keys::After(std::string("Gv").append(name));
}

std::string VersionKey(std::string_view name, uint64_t number) {
  return VersionsPrefix(name) + BigEndian(number);
}

Result<std::optional<pb::Dataset>> GetDatasetRecord(Transaction& txn, std::string_view name) {
  return GetReadable<pb::Dataset>(txn, DatasetKey(name), Transaction::Depend::kYes);
}

Result<std::optional<pb::DatasetVersion>> GetVersionRecord(Transaction& txn, std::string_view name,
                                                           uint64_t number) {
  return GetReadable<pb::DatasetVersion>(txn, VersionKey(name, number), Transaction::Depend::kNo);
}

Result<std::optional<pb::DatasetVersion>> GetLatestVersion(Transaction& txn,
                                                           const pb::Dataset& dataset) {
  auto last = PCACHE_TRY(GetVersionRecord(txn, dataset.name(), dataset.last_number()));
  if (last) return last;
  uint64_t number = 0;
  PCACHE_TRY(txn.ForEach(VersionsPrefix(dataset.name()), [&](const store::Record& record) {
    number = FromBigEndian(record.key.substr(record.key.size() - sizeof(number)));
    return Result<bool>(true);
  }));
  return GetVersionRecord(txn, dataset.name(), number);
}

std::unexpected<Error> NoSuchDataset(std::string_view name) {
  return Fail(Code::kNotFound, "there is no dataset named {}; see 'pcache dataset ls'", name);
}

std::unexpected<Error> NoSuchVersion(std::string_view name, std::string_view version) {
  return Fail(Code::kNotFound, "there is no {0}@{1}; see 'pcache dataset log {0}'", name, version);
}

Status ChangeDatasets(store::Store& store, const std::function<Status(Transaction&)>& change) {
  while (!Cancelled()) {
    Transaction txn = PCACHE_TRY(Transaction::Begin(store));
    PCACHE_TRY(change(txn));
    const Result<Revision> committed = txn.Commit();
    if (Is(committed, Code::kConflict)) continue;
    PCACHE_TRY(committed);
    return store.Sync();
  }
  return Fail(Code::kInterrupted, "interrupted");
}

}  // namespace pcache::master
