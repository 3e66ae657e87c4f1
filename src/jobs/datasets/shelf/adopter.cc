#include "jobs/datasets/shelf/adopter.h"

#include <algorithm>

#include "base/slash_path.h"
#include "jobs/datasets/shelf/objects.h"

namespace pcache::jobs {
namespace {

// Whoever can write to the origin could have written the manifest, so it must name nothing but the
// dataset's own objects and ordinary ones.
Status CheckAdoptedKey(const Shelf& shelf, const dataset::Object& object) {
  const std::string_view key = object.key;
  const bool plain = object.kind == dataset::Object::Kind::kForeign
                         ? IsPlainPath('/' + object.key) && !key.starts_with(".pcache/")
                         : key.starts_with(shelf.data_prefix()) &&
                               IsPlainPath('/' + object.key.substr(shelf.prefix().size()));
  if (plain) return {};
  return Fail(Code::kCorrupt, "its manifest names {}, which is not this dataset's", key);
}

}  // namespace

Result<pb::DatasetVersion> Adopter::Adopt(const pb::ShelfRecord& record) {
  pb::DatasetVersion version = record.version();
  const LoadedManifest loaded = PCACHE_TRY(shelf_.LoadManifest(version));
  if (const Status checked = loaded.manifest->CheckAll(); !checked) {
    return Wrap(checked.error(),
                fmt::format("the manifest of {}@v{}", version.name(), version.number()));
  }
  if (const origin::Object* manifest = PCACHE_TRY(FindListed(version.manifest().key()))) {
    version.mutable_manifest()->set_version(manifest->version);
  }

  std::string scope = version.source();
  std::vector<pb::HeldObject> holds;
  std::set<BlobId> holding;
  PCACHE_TRY(ForEachObject(*loaded.manifest, [&](const dataset::Object& object) -> Status {
    PCACHE_TRY(CheckAdoptedKey(shelf_, object));
    while (object.kind == dataset::Object::Kind::kForeign &&
           !IsAtOrUnder('/' + object.key, scope)) {
      scope = std::string(ParentPath(scope));
    }
    const BlobId id = BlobId::OfObject(0, object.key, object.version);
    if (held_.contains(id)) return {};
    if (auto hold = PCACHE_TRY(HoldFor(object))) {
      holds.push_back(*std::move(hold));
      holding.insert(id);
    }
    return {};
  }));
  PCACHE_TRY(HoldObjects(shelf_, holds));
  held_.merge(holding);
  return EnterVersion(shelf_, std::move(version), scope, catalog_.rbegin()->first);
}

Result<std::optional<pb::HeldObject>> Adopter::HoldFor(const dataset::Object& object) {
  // The key of one of our own objects is never reused, so another version there is a copy that has
  // been put back. Whether it has the right bytes, every read checks.
  const bool foreign = object.kind == dataset::Object::Kind::kForeign;
  pb::HeldObject hold;
  *hold.mutable_object() = BlobOf(object);
  hold.set_spare_key(foreign ? shelf_.SpareKey(object) : object.key);
  const origin::Object* spare = PCACHE_TRY(FindListed(hold.spare_key()));
  if (spare != nullptr && spare->size == object.size) hold.set_spare_version(spare->version);
  if (foreign || (!hold.spare_version().empty() && hold.spare_version() != object.version)) {
    return hold;
  }
  return std::nullopt;
}

Result<const origin::Object*> Adopter::FindListed(const std::string& key) {
  const std::string prefix = key.substr(0, key.rfind('/') + 1);
  if (!listed_prefixes_.contains(prefix)) {
    for (const origin::Object& object : PCACHE_TRY(ListLevel(shelf_.origin(), prefix)).objects) {
      listed_[object.key] = object;
    }
    listed_prefixes_.insert(prefix);
  }
  const auto found = listed_.find(key);
  return found != listed_.end() ? &found->second : nullptr;
}

Status Adopter::ForgetRemoved(Ledger& ledger) {
  std::vector<uint64_t> removed;
  for (const auto& [number, shelved] : catalog_) {
    const auto known = ledger.versions.find(number);
    if (known != ledger.versions.end() && shelved.has_id(known->second.id()) &&
        !shelved.is_live()) {
      removed.push_back(number);
      ledger.versions.erase(known);
    }
  }
  return StrikeVersions(shelf_, removed);
}

bool ShareHistory(const Ledger& ledger, const Catalog& catalog) {
  return std::ranges::any_of(ledger.versions, [&](const auto& known) {
    const auto shelved = catalog.find(known.first);
    return shelved != catalog.end() && shelved->second.has_id(known.second.id());
  });
}

}  // namespace pcache::jobs
