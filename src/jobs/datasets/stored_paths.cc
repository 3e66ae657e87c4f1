#include "jobs/datasets/stored_paths.h"

#include "base/cancel.h"
#include "base/slash_path.h"
#include "base/text.h"
#include "dataset/names.h"
#include "rpc/dataset_methods.h"

namespace pcache::jobs {
namespace {

std::string StoredPathOf(const pb::DatasetVersion& version, std::string_view file) {
  return fmt::format("/{}/{}/{}/v{}/{}", dataset::kDirectoryName, dataset::kPacksDirectoryName,
                     version.name(), version.number(), file);
}

}  // namespace

std::string JobPathOf(std::string_view path, std::string_view scope) {
  if (!IsAtOrUnder(path, ChildPath("/", dataset::kDirectoryName))) return std::string(path);
  return ChildPath(scope, PathBelow(path, "/"));
}

StoredPaths::StoredPaths(client::Client& client, std::string scope)
    : client_(client),
      scope_(scope.empty() ? "/" : std::move(scope)),
      directory_(ChildPath(scope_, dataset::kDirectoryName)) {}

bool StoredPaths::IsInDatasets(std::string_view path) const {
  return IsAtOrUnder(path, directory_);
}

Status StoredPaths::Add(std::string_view path) {
  std::vector<std::string_view> names = Split(PathBelow(path, directory_), '/');
  const bool in_packs = !names.empty() && names.front() == dataset::kPacksDirectoryName;
  if (in_packs) names.erase(names.begin());
  if (names.empty()) return AddEverything();
  if (names.size() == 1) return AddDataset(names[0]);

  const client::Version& version = *PCACHE_TRY(Open(names[0], names[1]));
  if (names.size() == 2) return AddWhole(version);
  if (!in_packs) return AddPart(version, std::string_view(names[2].begin(), names.back().end()));
  if (names.size() > 3 || names[2].starts_with('.')) return Fail(Code::kNotFound, "no such object");
  paths_.push_back(StoredPathOf(version.record(), names[2]));
  return {};
}

Status StoredPaths::AddEverything() {
  pb::ListDatasetsRequest request;
  pb::ListDatasetsReply page;
  do {
    page = PCACHE_TRY(client_.master().Call(rpc::kListDatasets, request));
    for (const pb::DatasetReply& each : page.datasets()) {
      if (CheckScope(each.dataset())) PCACHE_TRY(AddDataset(each.dataset().name()));
      request.set_after(each.dataset().name());
    }
  } while (page.more());
  return {};
}

Status StoredPaths::AddDataset(std::string_view name) {
  pb::ListVersionsRequest request;
  request.set_name(std::string(name));
  pb::ListVersionsReply page;
  do {
    page = PCACHE_TRY(client_.master().Call(rpc::kListVersions, request));
    for (const pb::DatasetVersion& each : page.versions()) {
      PCACHE_TRY(AddWhole(*PCACHE_TRY(Open(name, fmt::format("v{}", each.number())))));
      request.set_after(each.number());
    }
  } while (page.more());
  return {};
}

Status StoredPaths::CheckScope(const pb::Dataset& dataset) const {
  if (IsAtOrUnder(dataset.scope(), scope_)) return {};
  return Fail(Code::kNotFound, "there is no dataset '{}'; see 'pcache dataset ls'", dataset.name());
}

Result<client::Version*> StoredPaths::Open(std::string_view name, std::string_view version) {
  std::string reference = fmt::format("{}@{}", name, version);
  if (reference == reference_) return version_.get();
  pb::DatasetRef ref;
  ref.set_name(std::string(name));
  PCACHE_TRY(CheckScope(PCACHE_TRY(client_.master().Call(rpc::kGetDataset, ref)).dataset()));
  version_ = PCACHE_TRY(client::OpenVersion(client_.master(), client_.worker(), reference, {}));
  reference_ = std::move(reference);
  return version_.get();
}

Status StoredPaths::AddWhole(const client::Version& version) {
  for (dataset::ObjectIndex object = 0; object < version.manifest().object_count(); ++object) {
    PCACHE_TRY(AddObject(version, object));
  }
  if (added_.insert(version.record().manifest().key()).second) {
    paths_.push_back(StoredPathOf(version.record(), dataset::kManifestFileName));
  }
  return {};
}

Status StoredPaths::AddPart(const client::Version& version, std::string_view path) {
  const dataset::Manifest& manifest = version.manifest();
  const std::optional<dataset::Entry> entry = PCACHE_TRY(manifest.Find(path));
  if (!entry) return Fail(Code::kNotFound, "'{}' does not exist", path);
  if (!entry->is_directory) return AddFiles(version, entry->index, 1);
  // Those under it come straight after it.
  for (dataset::DirectoryIndex i = entry->index; i < manifest.directory_count(); ++i) {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    const dataset::Directory directory = PCACHE_TRY(manifest.GetDirectory(i));
    if (!IsAtOrUnder(directory.path, path)) break;
    PCACHE_TRY(AddFiles(version, directory.first_file, directory.file_count));
  }
  return {};
}

Status StoredPaths::AddFiles(const client::Version& version, dataset::FileIndex first,
                             uint64_t count) {
  std::optional<dataset::ObjectIndex> last;
  for (dataset::FileIndex file = first; file < first + count; ++file) {
    const dataset::Location location = PCACHE_TRY(version.manifest().Locate(file));
    if (location.size == 0 || std::exchange(last, location.object) == location.object) continue;
    PCACHE_TRY(AddObject(version, location.object));
  }
  return {};
}

Status StoredPaths::AddObject(const client::Version& version, dataset::ObjectIndex object) {
  const pb::DatasetVersion& record = version.record();
  const dataset::Object found = PCACHE_TRY(version.manifest().GetObject(object));
  const BlobId id =
      dataset::BlobIdOf(record.manifest().link(), found.key, found.version, found.size);
  if (added_.insert(id.bytes()).second) {
    paths_.push_back(StoredPathOf(record, std::to_string(object)));
  }
  return {};
}

}  // namespace pcache::jobs
