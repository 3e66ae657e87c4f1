#include "master/datasets/changes.h"

#include <algorithm>

#include "base/slash_path.h"
#include "dataset/names.h"
#include "master/datasets/records.h"
#include "master/job_table.h"
#include "master/keys.h"

namespace pcache::master {
namespace {

// Keeps a dataset's record well inside one store value.
constexpr size_t kMaxTags = 1000;

Status CheckJobReaches(const pb::Job& job, const pb::Dataset& dataset) {
  if (job.scope().empty() || IsAtOrUnder(dataset.scope(), job.scope())) return {};
  return Fail(Code::kDenied, "the name {} belongs to a dataset that this key does not reach",
              dataset.name());
}

Result<pb::Dataset> Merge(pb::Dataset dataset, const pb::Dataset& more) {
  if (dataset.link() != more.link() || dataset.packs_url() != more.packs_url()) {
    return Fail(Code::kExists, "the name {} belongs to a dataset that is stored somewhere else",
                dataset.name());
  }
  while (!IsAtOrUnder(more.scope(), dataset.scope())) {
    dataset.set_scope(std::string(ParentPath(dataset.scope())));
  }
  dataset.set_last_number(std::max(dataset.last_number(), more.last_number()));
  for (const std::string& prefix : more.key_prefixes()) {
    if (std::ranges::count(dataset.key_prefixes(), prefix) == 0) dataset.add_key_prefixes(prefix);
  }
  return dataset;
}

}  // namespace

Status PublishVersion(Transaction& txn, const pb::PublishVersionRequest& request) {
  const pb::Job job = PCACHE_TRY(FenceJob(txn, request.job(), request.lease()));
  pb::Dataset dataset = request.dataset();
  pb::DatasetVersion version = request.version();
  PCACHE_TRY(dataset::CheckName(dataset.name()));
  if (version.number() == 0 || !dataset.scope().starts_with('/')) {
    return Fail(Code::kInvalid, "a version needs a number and a scope");
  }
  if (!PCACHE_TRY(txn.Has(keys::Of(keys::Table::kLink, dataset.link())))) {
    return Fail(Code::kStale, "the link has been removed");
  }
  if (const auto known = PCACHE_TRY(GetDatasetRecord(txn, dataset.name()))) {
    PCACHE_TRY(CheckJobReaches(job, *known));
    dataset = PCACHE_TRY(Merge(*known, dataset));
  }
  PCACHE_TRY(CheckJobReaches(job, dataset));
  const auto taken = PCACHE_TRY(GetVersionRecord(txn, dataset.name(), version.number()));
  if (taken && taken->id() != version.id()) {
    return Fail(Code::kConflict, "this PCache has another {}@v{}", dataset.name(),
                version.number());
  }

  dataset.set_format(kDatasetFormat);
  dataset.set_last_number(std::max(dataset.last_number(), version.number()));
  txn.Put(DatasetKey(dataset.name()), dataset);
  version.set_format(kDatasetFormat);
  version.set_name(dataset.name());
  pb::Blob& manifest = *version.mutable_manifest();
  manifest.set_link(dataset.link());
  manifest.set_id(
      dataset::BlobIdOf(dataset.link(), manifest.key(), manifest.version(), manifest.size())
          .bytes());
  txn.Put(VersionKey(dataset.name(), version.number()), version);
  return {};
}

Status DropVersions(Transaction& txn, const pb::DropVersionsRequest& request) {
  const pb::Job job = PCACHE_TRY(FenceJob(txn, request.job(), request.lease()));
  auto dataset = PCACHE_TRY(GetDatasetRecord(txn, request.name()));
  if (!dataset) return {};
  PCACHE_TRY(CheckJobReaches(job, *dataset));
  for (const uint64_t number : request.numbers()) txn.Delete(VersionKey(request.name(), number));
  auto& tags = *dataset->mutable_tags();
  for (auto tag = tags.begin(); tag != tags.end();) {
    tag = std::ranges::count(request.numbers(), tag->second) > 0 ? tags.erase(tag) : std::next(tag);
  }
  txn.Put(DatasetKey(request.name()), *dataset);
  return {};
}

Status ForgetDataset(Transaction& txn, const pb::ForgetDatasetRequest& request) {
  PCACHE_TRY(FenceJob(txn, request.job(), request.lease()));
  if (PCACHE_TRY(txn.Has(DatasetKey(request.name()))) &&
      !PCACHE_TRY(txn.HasAny(VersionsPrefix(request.name())))) {
    txn.Delete(DatasetKey(request.name()));
  }
  return {};
}

Result<pb::Dataset> TagVersion(Transaction& txn, const pb::TagVersionRequest& request) {
  PCACHE_TRY(dataset::CheckTag(request.tag()));
  auto dataset = PCACHE_TRY(GetDatasetRecord(txn, request.name()));
  if (!dataset) return NoSuchDataset(request.name());
  auto& tags = *dataset->mutable_tags();
  const auto tag = tags.find(request.tag());
  if (request.number() == 0) {
    tags.erase(request.tag());
  } else if (!PCACHE_TRY(GetVersionRecord(txn, request.name(), request.number()))) {
    return NoSuchVersion(request.name(), fmt::format("v{}", request.number()));
  } else if (tag != tags.end() && tag->second != request.number() && !request.replace()) {
    return Fail(Code::kExists, "{} is on {}@v{}; add --force to move it", request.tag(),
                request.name(), tag->second);
  } else if (tag == tags.end() && tags.size() >= kMaxTags) {
    return Fail(Code::kTooLarge, "a dataset may have {} tags", kMaxTags);
  } else {
    tags[request.tag()] = request.number();
  }
  txn.Put(DatasetKey(request.name()), *dataset);
  return *std::move(dataset);
}

}  // namespace pcache::master
