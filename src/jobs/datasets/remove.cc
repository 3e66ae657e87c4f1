#include <ranges>

#include "jobs/datasets/shelf/sweep.h"
#include "jobs/datasets/shelf_jobs.h"
#include "rpc/shelf_methods.h"

namespace pcache::jobs {
namespace {

// A record that is another version's is left alone, and so are that version's objects.
Status MarkRemoved(const Shelf& shelf, const Catalog& catalog, const pb::DatasetVersion& version) {
  const auto found = catalog.find(version.number());
  if (found == catalog.end()) return {};
  const Shelved& shelved = found->second;
  pb::ShelfRecord record;
  if (Is(shelved.record, Code::kCorrupt)) {
    *record.mutable_version() = version;
    record.mutable_version()->set_source("/");
  } else {
    record = PCACHE_TRY(shelved.record);
    if (record.removed() || !shelved.has_id(version.id())) return {};
  }
  record.set_removed(true);
  record.mutable_version()->clear_author();
  record.mutable_version()->clear_message();
  PCACHE_TRY(shelf.WriteRecord(shelved.object.key, record, shelved.object.version));
  return {};
}

}  // namespace

// The master keeps the dataset's own record to the last, so that a job which is resumed, or another
// after it was cancelled, still finds the shelf.
Status RemoveDataset(const DatasetContext& context) {
  const Site site = SiteOf(context);
  const pb::DatasetTask& task = context.task();
  const Ledger ledger = PCACHE_TRY(ReadLedger(site, task.name()));
  if (!ledger.dataset) return {};
  const Shelf shelf = PCACHE_TRY(ShelfOf(site, *ledger.dataset));
  PCACHE_TRY(shelf.CheckWritable());

  std::vector<uint64_t> numbers;
  for (const uint64_t number : ledger.versions | std::views::keys) {
    if (IsAskedFor(task, number)) numbers.push_back(number);
  }
  if (!task.dry_run()) {
    const Catalog catalog = PCACHE_TRY(shelf.ReadCatalog());
    PCACHE_TRY(CheckStillRunning(site));
    for (const uint64_t number : numbers) {
      PCACHE_TRY(MarkRemoved(shelf, catalog, ledger.versions.at(number)));
    }
    PCACHE_TRY(StrikeVersions(shelf, numbers));
  }
  for (const uint64_t number : numbers) NoteVersion(context.tally, task.name(), number);

  NoteStoredBytes(context.tally,
                  PCACHE_TRY(task.dry_run() ? MeasureSweep(shelf, {numbers.begin(), numbers.end()})
                                            : SweepShelf(shelf)));
  if (task.dry_run()) return {};
  PCACHE_TRY(site.master.Call(rpc::kForgetDataset, FencedRequest<pb::ForgetDatasetRequest>(shelf)));
  return {};
}

}  // namespace pcache::jobs
