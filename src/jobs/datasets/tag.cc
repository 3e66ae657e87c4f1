#include "dataset/names.h"
#include "jobs/datasets/shelf/adopter.h"
#include "jobs/datasets/shelf_jobs.h"
#include "rpc/dataset_methods.h"

namespace pcache::jobs {

Status TagDataset(const DatasetContext& context) {
  const Site site = SiteOf(context);
  const pb::DatasetTask& task = context.task();
  PCACHE_TRY(dataset::CheckTag(task.tag()));
  const Ledger ledger = PCACHE_TRY(ReadLedger(site, task.name()));
  if (!ledger.dataset) return Fail(Code::kNotFound, "{} has been removed", task.name());
  const Shelf shelf = PCACHE_TRY(ShelfOf(site, *ledger.dataset));
  PCACHE_TRY(shelf.CheckWritable());
  if (!ShareHistory(ledger, PCACHE_TRY(shelf.ReadCatalog()))) {
    return Fail(Code::kStale, "{} has been removed from the origin", task.name());
  }
  PCACHE_TRY(CheckStillRunning(site));

  pb::TagVersionRequest request;
  request.set_name(task.name());
  request.set_tag(task.tag());
  request.set_number(task.numbers().empty() ? 0 : task.numbers(0));
  request.set_replace(task.replace());
  const std::string key = shelf.tags_prefix() + task.tag();
  // In either order of the two steps, giving the command again makes up for a failed second one.
  if (request.number() == 0) PCACHE_TRY(shelf.origin().Delete(key, std::nullopt));
  PCACHE_TRY(site.master.Call(rpc::kTagVersion, request));
  const auto version = ledger.versions.find(request.number());
  if (version == ledger.versions.end()) return {};

  pb::ShelfRecord record;
  record.mutable_version()->set_number(version->first);
  record.mutable_version()->set_id(version->second.id());
  if (const auto written = shelf.WriteRecord(key, record, std::nullopt); !written) {
    return Wrap(written.error(),
                "the tag is set, but the origin will lack it until it is set again");
  }
  NoteVersion(context.tally, task.name(), version->first);
  return {};
}

}  // namespace pcache::jobs
