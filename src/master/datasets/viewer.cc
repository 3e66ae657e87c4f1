#include "master/datasets/viewer.h"

#include <algorithm>

#include "base/slash_path.h"
#include "dataset/names.h"
#include "master/datasets/records.h"
#include "master/keys.h"
#include "master/persist/held_objects.h"
#include "rpc/grant.h"

namespace pcache::master {
namespace {

constexpr size_t kDatasetPageBytes = kMiB;

// Whether the key is one of those that PCache gives the dataset's own objects.
bool IsOwnObject(const pb::Dataset& dataset, std::string_view key) {
  return std::ranges::any_of(dataset.key_prefixes(), [key](const std::string& prefix) {
    return key.starts_with(prefix) && !key.substr(prefix.size()).contains("..");
  });
}

}  // namespace

Result<DatasetViewer> DatasetViewer::For(const DatasetTable& table, const rpc::Payload& payload) {
  std::optional<pb::Key> key;
  if (!payload.access_key.empty()) key = PCACHE_TRY(table.find_key(payload.access_key));
  return DatasetViewer(table, std::move(key), PCACHE_TRY(Transaction::Begin(table.store)));
}

Result<pb::DatasetReply> DatasetViewer::Get(const pb::DatasetRef& ref) {
  pb::DatasetReply reply;
  const pb::Dataset& dataset = *reply.mutable_dataset() = PCACHE_TRY(Find(ref.name()));
  std::optional<pb::DatasetVersion> version;
  if (ref.version().empty() || ref.version() == dataset::kLatest) {
    version = PCACHE_TRY(GetLatestVersion(txn_, dataset));
    if (!version) return NoSuchDataset(ref.name());
  } else {
    const auto tag = dataset.tags().find(ref.version());
    const uint64_t number = tag != dataset.tags().end()
                                ? tag->second
                                : dataset::ParseVersionName(ref.version()).value_or(0);
    version = PCACHE_TRY(GetVersionRecord(txn_, ref.name(), number));
    if (!version) return NoSuchVersion(ref.name(), ref.version());
  }
  Grant(*version->mutable_manifest());
  *reply.mutable_version() = *std::move(version);
  return reply;
}

Result<pb::ListDatasetsReply> DatasetViewer::List(const pb::ListDatasetsRequest& request) {
  pb::ListDatasetsReply reply;
  size_t bytes = 0;
  const auto add = [&](const store::Record& record) -> Result<bool> {
    auto dataset = PCACHE_TRY(Parse<pb::Dataset>(record.key, record.value));
    // One that this version cannot read is left alone, for one that can.
    if (dataset.format() != kDatasetFormat || !Sees(dataset)) return true;
    auto latest = PCACHE_TRY(GetLatestVersion(txn_, dataset));
    if (!latest) return true;
    reply.set_more(bytes >= kDatasetPageBytes);
    if (reply.more()) return false;
    Grant(*latest->mutable_manifest());
    pb::DatasetReply& item = *reply.add_datasets();
    *item.mutable_dataset() = std::move(dataset);
    *item.mutable_version() = *std::move(latest);
    bytes += item.ByteSizeLong();
    return true;
  };
  PCACHE_TRY(txn_.ForEach(kDatasetPrefix, add, keys::After(DatasetKey(request.after()))));
  return reply;
}

Result<pb::ListVersionsReply> DatasetViewer::ListVersions(const pb::ListVersionsRequest& request) {
  pb::ListVersionsReply reply;
  *reply.mutable_dataset() = PCACHE_TRY(Find(request.name()));
  size_t bytes = 0;
  const auto add = [&](const store::Record& record) -> Result<bool> {
    reply.set_more(bytes >= kDatasetPageBytes);
    if (reply.more()) return false;
    pb::DatasetVersion& version = *reply.add_versions();
    version = PCACHE_TRY(Parse<pb::DatasetVersion>(record.key, record.value));
    Grant(*version.mutable_manifest());
    bytes += version.ByteSizeLong();
    return true;
  };
  PCACHE_TRY(txn_.ForEach(VersionsPrefix(request.name()), add,
                          keys::After(VersionKey(request.name(), request.after()))));
  return reply;
}

Result<pb::LocateObjectsReply> DatasetViewer::Locate(const pb::LocateObjectsRequest& request) {
  const pb::Dataset dataset = PCACHE_TRY(Find(request.name()));
  const std::shared_ptr<Context> link = PCACHE_TRY(table_.open_link(dataset.link()));
  Transaction holds = PCACHE_TRY(Transaction::Begin(link->store));
  const std::string root = link->link.path().empty() ? "/" : link->link.path();

  pb::LocateObjectsReply reply;
  for (const pb::Blob& object : request.objects()) {
    const auto hold = PCACHE_TRY(FindHold(holds, dataset.name(), object));
    // A hold may also be left by someone else's import that failed to take this name.
    const bool indexed = hold && hold->object().size() == object.size() &&
                         IsAtOrUnder(ChildPath(root, object.key()), dataset.scope());
    if (!indexed && !IsOwnObject(dataset, object.key())) {
      return Fail(Code::kStale, "{} is no object of any version of {}", object.key(),
                  dataset.name());
    }
    const bool spared = hold && !hold->spare_version().empty();
    pb::Blob& blob = *reply.add_objects();
    blob.set_id(
        dataset::BlobIdOf(dataset.link(), object.key(), object.version(), object.size()).bytes());
    blob.set_size(object.size());
    blob.set_link(dataset.link());
    blob.set_key(spared ? hold->spare_key() : object.key());
    blob.set_version(spared ? hold->spare_version() : object.version());
    Grant(blob);
  }
  return reply;
}

bool DatasetViewer::Sees(const pb::Dataset& dataset) const {
  return !key_ || IsAtOrUnder(dataset.scope(), key_->path());
}

Result<pb::Dataset> DatasetViewer::Find(std::string_view name) {
  auto dataset = PCACHE_TRY(GetDatasetRecord(txn_, name));
  if (!dataset || !Sees(*dataset)) return NoSuchDataset(name);
  return *std::move(dataset);
}

void DatasetViewer::Grant(pb::Blob& blob) const {
  if (!key_) return;
  pb::Content content;
  *content.mutable_base() = blob;
  rpc::Grants(table_.secret, key_->access_key(), table_.clock->NowNs()).Issue(content);
  blob.set_grant(content.base().grant());
}

}  // namespace pcache::master
