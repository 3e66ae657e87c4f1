#include <algorithm>

#include "base/cancel.h"
#include "base/slash_path.h"
#include "dataset/names.h"
#include "jobs/datasets/shelf/adopter.h"
#include "jobs/datasets/shelf/objects.h"
#include "jobs/datasets/shelf_jobs.h"
#include "origin/elsewhere.h"
#include "rpc/dataset_methods.h"

namespace pcache::jobs {
namespace {

// Brings back one dataset. Trouble with a version or a tag goes into the tally, and the rest goes
// on.
class Recovery {
 public:
  Recovery(const DatasetContext& context, const Shelf& shelf, const Catalog& catalog)
      : context_(context), shelf_(shelf), catalog_(catalog) {}

  Status Recover(Ledger ledger) {
    if (!ledger.versions.empty() && !ShareHistory(ledger, catalog_)) {
      return Fail(Code::kExists, "this PCache has another dataset named {}", shelf_.name());
    }
    Adopter adopter(shelf_, catalog_);
    PCACHE_TRY(adopter.ForgetRemoved(ledger));
    for (const auto& [number, shelved] : catalog_) {
      if (shelved.record && !shelved.is_live()) continue;
      // Even one that is known, since its objects may have been copied aside or put back.
      const Result<pb::DatasetVersion> adopted =
          shelved.record ? adopter.Adopt(*shelved.record) : std::unexpected(shelved.record.error());
      PCACHE_TRY(Note(fmt::format("v{}", number), adopted));
      if (!adopted) continue;
      adopted_[number] = adopted->id();
      if (ledger.versions.contains(number)) continue;
      NoteVersion(context_.tally, shelf_.name(), number);
      context_.tally.AddDone(adopted->files(), adopted->bytes());
    }
    for (const auto& tag : PCACHE_TRY(ListLevel(shelf_.origin(), shelf_.tags_prefix())).objects) {
      PCACHE_TRY(Note(LastName(tag.key), RecoverTag(tag.key)));
    }
    return {};
  }

 private:
  template <typename T>
  Status Note(std::string_view name, const Result<T>& outcome) {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    if (!outcome) context_.tally.AddFailure(PathInDatasets(shelf_.name(), name), outcome.error());
    return {};
  }

  Status RecoverTag(const std::string& key) {
    const auto record = shelf_.ReadRecord(key);
    if (!record) return Wrap(record.error(), "the record " + shelf_.UrlOf(key));
    // A tag's record outlasts its version.
    const auto version = adopted_.find(record->version().number());
    if (version == adopted_.end() || version->second != record->version().id()) return {};
    pb::TagVersionRequest request;
    request.set_name(shelf_.name());
    request.set_tag(std::string(LastName(key)));
    request.set_number(version->first);
    request.set_replace(true);
    PCACHE_TRY(shelf_.site().master.Call(rpc::kTagVersion, request));
    return {};
  }

  const DatasetContext& context_;
  const Shelf& shelf_;
  const Catalog& catalog_;
  std::map<uint64_t, uint64_t> adopted_;  // Ids, by number.
};

// Links may share a --packs URL, and a dataset that is recovered into the wrong one would be shown
// to the wrong keys.
Status CheckMadeFromLink(const Shelf& shelf, const Catalog& catalog) {
  for (const auto& [number, shelved] : catalog) {
    if (shelved.is_live() && shelved.record->origin_url() != shelf.link().url()) {
      return Fail(Code::kInvalid, "it was made from {}; to recover it here anyway, give its name",
                  shelved.record->origin_url());
    }
  }
  return {};
}

// Returns whether there is such a dataset.
Result<bool> RecoverNamed(const DatasetContext& context, const Site& site, const pb::Link& link,
                          const std::string& name) {
  const Ledger ledger = PCACHE_TRY(ReadLedger(site, name));
  const Shelf shelf = PCACHE_TRY(ChooseShelf(site, link, name, ledger));
  const Catalog catalog = PCACHE_TRY(shelf.ReadCatalog());
  if (!ledger.dataset && !HasVersions(catalog)) return false;
  if (!ledger.dataset && context.task().name().empty() && !shelf.packs_url().empty()) {
    PCACHE_TRY(CheckMadeFromLink(shelf, catalog));
  }
  if (HasVersions(catalog) || ShareHistory(ledger, catalog)) {
    PCACHE_TRY(Recovery(context, shelf, catalog).Recover(ledger));
  }
  return !catalog.empty();
}

Result<std::vector<std::string>> NamesToRecover(const Site& site, const pb::Link& link) {
  const pb::DatasetTask& task = site.job.dataset();
  if (!task.name().empty()) return std::vector{task.name()};
  const auto origin = PCACHE_TRY(site.origins(link.id()));
  std::vector<std::string> names;
  for (std::string_view prefix :
       PCACHE_TRY(ListLevel(*origin, origin::DatasetsPrefix(task.packs_url()))).prefixes) {
    prefix.remove_suffix(1);
    if (dataset::CheckName(LastName(prefix))) names.emplace_back(LastName(prefix));
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace

Status RecoverDatasets(const DatasetContext& context) {
  const Site site = SiteOf(context);
  const pb::DatasetTask& task = context.task();
  const pb::Link link = PCACHE_TRY(LinkHolding(site, context.job.first_path()));
  bool any = false;
  for (const std::string& name : PCACHE_TRY(NamesToRecover(site, link))) {
    const Result<bool> found = RecoverNamed(context, site, link, name);
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    if (!found) context.tally.AddFailure(PathInDatasets(name, {}), found.error());
    any = any || found.value_or(true);
  }
  if (any) return {};
  return Fail(
      Code::kNotFound, "{} has no dataset{}{}",
      task.packs_url().empty() ? link.url() : task.packs_url(),
      task.name().empty() ? "" : " named " + task.name(),
      task.packs_url().empty() ? "; for one that was stored elsewhere, give --packs URL" : "");
}

}  // namespace pcache::jobs
