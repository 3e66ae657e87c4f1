#include "jobs/datasets/shelf/sweep.h"

#include <algorithm>

#include "base/clock.h"
#include "base/slash_path.h"
#include "cluster/fan_out.h"
#include "jobs/datasets/shelf/objects.h"
#include "rpc/job_methods.h"

namespace pcache::jobs {
namespace {

// A draft whose job we cannot ask after is given up once it has stored nothing for this long.
// Should it go on after all, it finds its objects missing and fails.
constexpr Duration kSilentDraftLifetime = 7 * 24h;

Result<std::set<uint64_t>> DraftsOfEndedJobs(const Site& site) {
  std::set<uint64_t> ids;
  const pb::JobList list = PCACHE_TRY(site.master.Call(rpc::kListJobs, {}));
  for (const pb::Job& job : list.jobs()) {
    if (rpc::HasEnded(job)) ids.insert(DraftIdOf(job));
  }
  return ids;
}

Status DeleteObjects(origin::Origin& origin, std::span<const origin::Object> objects) {
  return cluster::FanOut("sweep", kShelfRequests).Run(objects.size(), [&](size_t i) -> Status {
    std::string_view key = objects[i].key;
    if (key.ends_with(kBegunSuffix)) {
      key.remove_suffix(kBegunSuffix.size());
      PCACHE_TRY(origin.Abandon(key, LastName(key)));
    }
    return origin.Delete(objects[i].key, std::nullopt);
  });
}

// A directory origin would keep them. One that is not empty stays.
Status DeleteDirectories(const Shelf& shelf, const std::vector<std::string>& prefixes) {
  const std::string& url = shelf.packs_url().empty() ? shelf.link().url() : shelf.packs_url();
  if (!url.starts_with("file://")) return {};
  for (const std::string& prefix : prefixes) PCACHE_TRY(shelf.origin().Delete(prefix, {}));
  return {};
}

// Another PCache may be at work on the shelf. It writes its draft's record before it stores
// anything or checks its parent, and deletes it only after writing the version's. So looking at the
// objects, then the drafts and then the versions never misses a need.
class Sweeper {
 public:
  Sweeper(const Shelf& shelf, std::set<uint64_t> imagined_gone)
      : shelf_(shelf), imagined_gone_(std::move(imagined_gone)) {}

  // Returns the bytes that can be freed.
  Result<uint64_t> Survey() {
    PCACHE_TRY(ListStored());
    PCACHE_TRY(SortDrafts());
    catalog_ = PCACHE_TRY(shelf_.ReadCatalog());
    if (const Status marked = MarkVersions(); !marked) {
      return Wrap(marked.error(), "nothing can be freed without knowing what every version needs");
    }
    std::erase_if(garbage_, [&](const origin::Object& object) {
      // An import that is under way may need any spare.
      return IsNeeded(object.key) ||
             open_drafts_.contains(std::string(ParentPath(object.key)) + '/') ||
             (!open_drafts_.empty() && object.key.starts_with(shelf_.spares_prefix()));
    });
    uint64_t bytes = 0;
    for (const origin::Object& object : garbage_) bytes += object.size;
    return bytes;
  }

  Status Free() {
    PCACHE_TRY(ReleaseObjects(shelf_, [&](const pb::Blob& held) {
      return !IsNeeded(held.key()) &&
             !IsNeeded(shelf_.SpareKey({.key = held.key(), .version = held.version()}));
    }));
    PCACHE_TRY(DeleteObjects(shelf_.origin(), garbage_));
    PCACHE_TRY(DeleteObjects(shelf_.origin(), dead_drafts_));
    std::erase_if(directories_, [&](const auto& prefix) { return open_drafts_.contains(prefix); });
    PCACHE_TRY(DeleteDirectories(shelf_, directories_));
    return open_drafts_.empty() && !HasVersions(catalog_) ? ClearShelf() : Status();
  }

 private:
  Status ListStored() {
    tags_ = PCACHE_TRY(ListLevel(shelf_.origin(), shelf_.tags_prefix())).objects;
    garbage_ = PCACHE_TRY(ListLevel(shelf_.origin(), shelf_.spares_prefix())).objects;
    directories_ = PCACHE_TRY(ListLevel(shelf_.origin(), shelf_.data_prefix())).prefixes;
    for (const std::string& prefix : directories_) {
      for (origin::Object& object : PCACHE_TRY(ListLevel(shelf_.origin(), prefix)).objects) {
        active_ns_[prefix] = std::max(active_ns_[prefix], object.mtime_ns);
        garbage_.push_back(std::move(object));
      }
    }
    return {};
  }

  Status SortDrafts() {
    const std::set<uint64_t> ended = PCACHE_TRY(DraftsOfEndedJobs(shelf_.site()));
    for (auto& draft : PCACHE_TRY(ListLevel(shelf_.origin(), shelf_.drafts_prefix())).objects) {
      const std::string prefix = fmt::format("{}{}/", shelf_.data_prefix(), LastName(draft.key));
      const Duration silence(SystemClock().NowNs() - std::max(draft.mtime_ns, active_ns_[prefix]));
      const auto is_it = [&](uint64_t id) { return shelf_.DraftKey(id) == draft.key; };
      if (silence > kSilentDraftLifetime || std::ranges::any_of(ended, is_it)) {
        dead_drafts_.push_back(std::move(draft));
        continue;
      }
      const auto record = shelf_.ReadRecord(draft.key);
      if (Is(record, Code::kNotFound)) continue;
      if (!record) return Wrap(record.error(), "the record " + shelf_.UrlOf(draft.key));
      open_drafts_.insert(prefix);
      parents_.insert(record->version().parent());
    }
    return {};
  }

  Status MarkVersions() {
    const Ledger ledger = PCACHE_TRY(ReadLedger(shelf_.site(), shelf_.name()));
    for (const auto& [number, shelved] : catalog_) {
      const auto known = ledger.versions.find(number);
      const bool gone = imagined_gone_.contains(number) && known != ledger.versions.end();
      if (gone && Is(shelved.record, Code::kCorrupt)) continue;
      const pb::ShelfRecord record = PCACHE_TRY(shelved.record);
      const bool live = shelved.is_live() && !(gone && shelved.has_id(known->second.id()));
      if (!live && !parents_.contains(number)) continue;
      Need(record.stamps().key());
      const Status marked = Mark(record.version());
      // A draft whose parent has already been swept fails by itself.
      if (live || !Is(marked, Code::kNotFound)) PCACHE_TRY(marked);
    }
    // A version of ours keeps its objects even if its record has been lost.
    for (const auto& [number, version] : ledger.versions) {
      const auto shelved = catalog_.find(number);
      if (shelved != catalog_.end() && shelved->second.has_id(version.id())) continue;
      const Status marked = imagined_gone_.contains(number) ? Status() : Mark(version);
      if (!Is(marked, Code::kNotFound)) PCACHE_TRY(marked);
    }
    return {};
  }

  Status Mark(const pb::DatasetVersion& version) {
    const LoadedManifest loaded = PCACHE_TRY(shelf_.LoadManifest(version));
    Need(version.manifest().key());
    return ForEachObject(*loaded.manifest, [&](const dataset::Object& object) {
      Need(object.kind == dataset::Object::Kind::kForeign ? shelf_.SpareKey(object) : object.key);
      return Status();
    });
  }

  void Need(std::string_view key) { needed_.insert(BlobId::OfObject(0, key, {})); }
  [[nodiscard]] bool IsNeeded(std::string_view key) const {
    return needed_.contains(BlobId::OfObject(0, key, {}));
  }

  // The records of removed versions keep their numbers from being reused, until none is left.
  Status ClearShelf() {
    origin::Origin& origin = shelf_.origin();
    for (const origin::Object& tag : tags_) PCACHE_TRY(origin.Delete(tag.key, tag.version));
    for (const auto& [number, shelved] : catalog_) {
      PCACHE_TRY(origin.Delete(shelved.object.key, shelved.object.version));
    }
    return DeleteDirectories(shelf_,
                             {shelf_.data_prefix(), shelf_.spares_prefix(), shelf_.drafts_prefix(),
                              shelf_.tags_prefix(), shelf_.versions_prefix(), shelf_.prefix()});
  }

  const Shelf& shelf_;
  const std::set<uint64_t> imagined_gone_;
  std::vector<origin::Object> garbage_;  // Until the survey ends, all that is stored.
  std::vector<std::string> directories_;
  std::map<std::string, int64_t> active_ns_;  // When something was last stored in each of those.
  std::vector<origin::Object> tags_;
  std::vector<origin::Object> dead_drafts_;
  std::set<std::string> open_drafts_;  // By the prefixes of their objects.
  std::set<uint64_t> parents_;         // Of the open drafts.
  Catalog catalog_;
  std::set<BlobId> needed_;  // Hashes of keys.
};

}  // namespace

Result<uint64_t> SweepShelf(const Shelf& shelf) {
  Sweeper sweeper(shelf, {});
  const uint64_t bytes = PCACHE_TRY(sweeper.Survey());
  PCACHE_TRY(sweeper.Free());
  return bytes;
}

Result<uint64_t> MeasureSweep(const Shelf& shelf, const std::set<uint64_t>& numbers) {
  return Sweeper(shelf, numbers).Survey();
}

Status EndDraft(const Shelf& shelf, uint64_t id, const std::set<std::string>& kept) {
  auto objects = PCACHE_TRY(ListLevel(shelf.origin(), shelf.DataPrefix(id))).objects;
  std::erase_if(objects, [&](const origin::Object& object) { return kept.contains(object.key); });
  PCACHE_TRY(DeleteObjects(shelf.origin(), objects));
  if (kept.empty()) PCACHE_TRY(DeleteDirectories(shelf, {shelf.DataPrefix(id)}));
  return shelf.origin().Delete(shelf.DraftKey(id), std::nullopt);
}

Status EndAbandonedDrafts(const Shelf& shelf) {
  const auto drafts = PCACHE_TRY(ListLevel(shelf.origin(), shelf.drafts_prefix())).objects;
  if (drafts.empty()) return {};
  const std::set<uint64_t> ended = PCACHE_TRY(DraftsOfEndedJobs(shelf.site()));
  const Catalog catalog = PCACHE_TRY(shelf.ReadCatalog());
  for (const uint64_t id : ended) {
    if (std::ranges::count(drafts, shelf.DraftKey(id), &origin::Object::key) > 0 &&
        !MayBePublished(catalog, id)) {
      PCACHE_TRY(EndDraft(shelf, id, {}));
    }
  }
  return {};
}

bool MayBePublished(const Catalog& catalog, uint64_t id) {
  return std::ranges::any_of(
      catalog, [id](const auto& entry) { return !entry.second.record || entry.second.has_id(id); });
}

}  // namespace pcache::jobs
