#include <algorithm>
#include <limits>

#include "capi/call.h"
#include "capi/client.h"
#include "capi/dataset_files.h"
#include "client/datasets/version.h"

namespace pcache::capi {

// What one process has of an open dataset.
struct OpenedVersion {
  OpenedVersion(std::unique_ptr<client::Version> made, const Caller& caller)
      : version(std::move(made)), manifest(version->manifest()), files(manifest, caller) {}

  const std::unique_ptr<client::Version> version;
  const dataset::Manifest& manifest;
  const DatasetFiles files;
};

}  // namespace pcache::capi

struct pcache_dataset {
  std::shared_ptr<pcache::capi::SharedClient> shared;
  pcache::capi::Caller caller;  // As for a file, permissions are those at the opening.
  std::string name;
  std::string exact_reference;  // NAME@vN.
  uint64_t id = 0;
  std::string digest;
  pcache_dataset_info counts;
  pcache::capi::PerProcess<pcache::capi::OpenedVersion> opened;
  bool opened_in_check = pcache::capi::InInterruptCheck();
};

namespace pcache::capi {
namespace {

constexpr uint32_t kNoPack = std::numeric_limits<uint32_t>::max();

Result<std::unique_ptr<OpenedVersion>> OpenReference(SharedClient& shared, const Caller& caller,
                                                     std::string_view reference) {
  client::Client& client = PCACHE_TRY(shared.Connection())->client();
  return std::make_unique<OpenedVersion>(
      PCACHE_TRY(client::OpenVersion(client.master(), client.worker(), reference, {})), caller);
}

Result<pcache_dataset*> OpenDataset(const std::shared_ptr<SharedClient>& shared,
                                    std::string_view reference) {
  const Caller caller;
  auto opened = PCACHE_TRY(OpenReference(*shared, caller, reference));
  PCACHE_TRY(opened->files.CheckListable(dataset::kTopDirectory));
  const pb::DatasetVersion& record = opened->version->record();
  const dataset::Manifest& manifest = opened->manifest;
  return new pcache_dataset{
      .shared = shared,
      .caller = caller,
      .name = record.name(),
      .exact_reference = fmt::format("{}@v{}", record.name(), record.number()),
      .id = record.id(),
      .digest = record.digest(),
      .counts = {.version = record.number(),
                 .files = manifest.file_count(),
                 .bytes = manifest.total_bytes(),
                 .packs = manifest.object_count(),
                 .directories = manifest.directory_count()},
      .opened = PerProcess(std::move(opened))};
}

// Opens the same version for a forked child: never another that has its number by now.
Result<std::unique_ptr<OpenedVersion>> ReopenDataset(const pcache_dataset& handle) {
  auto opened = OpenReference(*handle.shared, handle.caller, handle.exact_reference);
  if (Is(opened, Code::kNotFound) || (opened && (*opened)->version->record().id() != handle.id)) {
    return Fail(Code::kStale, "it was removed after it was opened");
  }
  return opened;
}

template <typename Index>
Outcome CheckBelow(std::span<const Index> indexes, uint64_t limit, std::string_view noun) {
  const auto beyond = std::ranges::find_if(indexes, [limit](Index each) { return each >= limit; });
  if (beyond == indexes.end()) return {};
  return Refuse(ERANGE, fmt::format("there is no {} {}: it has {}", noun, *beyond, limit));
}

Outcome CheckBelow(uint64_t index, uint64_t limit, std::string_view noun) {
  return CheckBelow(std::span<const uint64_t>(&index, 1), limit, noun);
}

// Runs `body(opened)`, which returns an Outcome.
template <typename Body>
int OnDataset(pcache_dataset* dataset, const Body& body) {
  return RunOn(dataset, [&] {
    Outcome outcome = [&]() -> Outcome {
      return body(*PCACHE_TRY(dataset->opened.FindOrMake([&] { return ReopenDataset(*dataset); })));
    }();
    if (!outcome) outcome.error().message.insert(0, dataset->exact_reference + ": ");
    return outcome;
  });
}

// A link that leads to no file is in no pack. Reading it is what says why.
Result<uint32_t> PackOf(const OpenedVersion& opened, dataset::FileIndex file) {
  const Result<DatasetFiles::Regular> regular = opened.files.Follow(file);
  if (Is(regular, Code::kCorrupt)) return std::unexpected(regular.error());
  return regular && regular->location.size > 0 ? regular->location.object : kNoPack;
}

}  // namespace

extern "C" {

PCACHE_API int pcache_dataset_open(pcache_client* client, const char* reference,
                                   pcache_dataset** dataset) {
  return Run([&]() -> Status {
    PCACHE_TRY(Given(client, reference, dataset));
    *dataset = nullptr;
    *dataset = PCACHE_TRY(Doing("open dataset", reference, OpenDataset(client->shared, reference)));
    return {};
  });
}

PCACHE_API void pcache_dataset_close(pcache_dataset* dataset) { Free(dataset); }

PCACHE_API int pcache_dataset_describe(pcache_dataset* dataset, pcache_dataset_info* info) {
  return Run([&]() -> Status {
    PCACHE_TRY(Given(dataset, info));
    *info = dataset->counts;
    info->name = dataset->name.c_str();
    info->digest = dataset->digest.c_str();
    return {};
  });
}

PCACHE_API int pcache_dataset_path(pcache_dataset* dataset, uint64_t index, const char** path) {
  return OnDataset(dataset, [&](const OpenedVersion& opened) -> Outcome {
    PCACHE_TRY(Given(path));
    if (Outcome fits = CheckBelow(index, dataset->counts.files, "file"); !fits) return fits;
    PCACHE_TRY(opened.files.CheckVisible(index));
    *path = KeepForCaller(PCACHE_TRY(opened.manifest.PathOf(index)));
    return {};
  });
}

PCACHE_API int pcache_dataset_find(pcache_dataset* dataset, const char* path, uint64_t* index) {
  return OnDataset(dataset, [&](const OpenedVersion& opened) -> Outcome {
    PCACHE_TRY(Given(path, index));
    *index = PCACHE_TRY(opened.files.Find(path));
    return {};
  });
}

PCACHE_API int pcache_dataset_directory(pcache_dataset* dataset, uint64_t directory,
                                        const char** path, uint64_t* first_file, uint64_t* files) {
  return OnDataset(dataset, [&](const OpenedVersion& opened) -> Outcome {
    PCACHE_TRY(Given(path, first_file, files));
    if (Outcome fits = CheckBelow(directory, dataset->counts.directories, "directory"); !fits)
      return fits;
    PCACHE_TRY(opened.files.CheckListable(directory));
    dataset::Directory found = PCACHE_TRY(opened.manifest.GetDirectory(directory));
    *path = KeepForCaller(std::move(found.path));
    *first_file = found.first_file;
    *files = found.file_count;
    return {};
  });
}

PCACHE_API int pcache_dataset_sizes(pcache_dataset* dataset, const uint64_t* indexes, size_t count,
                                    uint64_t* sizes) {
  return OnDataset(dataset, [&](const OpenedVersion& opened) -> Outcome {
    if (count > 0) PCACHE_TRY(Given(indexes, sizes));
    if (Outcome fits = CheckBelow(std::span(indexes, count), dataset->counts.files, "file"); !fits)
      return fits;
    for (size_t i = 0; i < count; ++i) {
      sizes[i] = PCACHE_TRY(opened.files.Follow(indexes[i])).location.size;
    }
    return {};
  });
}

PCACHE_API int pcache_dataset_packs(pcache_dataset* dataset, uint64_t first, size_t count,
                                    uint32_t* packs) {
  return OnDataset(dataset, [&](const OpenedVersion& opened) -> Outcome {
    if (count > 0) PCACHE_TRY(Given(packs));
    const uint64_t files = dataset->counts.files;
    if (first > files || count > files - first)
      return CheckBelow(std::max(first, files), files, "file");
    for (size_t i = 0; i < count; ++i) packs[i] = PCACHE_TRY(PackOf(opened, first + i));
    return {};
  });
}

PCACHE_API int pcache_dataset_read(pcache_dataset* dataset, const uint64_t* indexes, size_t count,
                                   void* const* buffers) {
  return OnDataset(dataset, [&](const OpenedVersion& opened) -> Outcome {
    if (count > 0) PCACHE_TRY(Given(indexes, buffers));
    if (Outcome fits = CheckBelow(std::span(indexes, count), dataset->counts.files, "file"); !fits)
      return fits;
    std::vector<client::Version::Wanted> wanted;
    wanted.reserve(count);
    for (size_t i = 0; i < count; ++i) {
      const auto [index, location] = PCACHE_TRY(opened.files.Follow(indexes[i]));
      PCACHE_TRY(opened.files.CheckReadable(index));
      if (location.size == 0) continue;
      PCACHE_TRY(Given(buffers[i]));
      wanted.push_back({index, {static_cast<std::byte*>(buffers[i]), location.size}});
    }
    return opened.version->ReadBatch(wanted);
  });
}

PCACHE_API int pcache_dataset_prefetch(pcache_dataset* dataset, const uint32_t* packs,
                                       size_t count) {
  return OnDataset(dataset, [&](const OpenedVersion& opened) -> Outcome {
    if (count > 0) PCACHE_TRY(Given(packs));
    if (Outcome fits = CheckBelow(std::span(packs, count), dataset->counts.packs, "pack"); !fits)
      return fits;
    return opened.version->Prefetch({packs, count});
  });
}

}  // extern "C"

}  // namespace pcache::capi
