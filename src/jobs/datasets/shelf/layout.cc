#include "jobs/datasets/shelf/layout.h"

#include <algorithm>

#include "base/hash.h"
#include "base/slash_path.h"
#include "base/text.h"
#include "cluster/fan_out.h"
#include "dataset/names.h"
#include "jobs/datasets/shelf/objects.h"
#include "origin/elsewhere.h"

namespace pcache::jobs {
namespace {

constexpr std::string_view kShelfMagic = "PCSHELF";
constexpr char kShelfFormat = 1;
constexpr size_t kShelfHeaderBytes = kShelfMagic.size() + 1 + sizeof(uint64_t);
constexpr uint64_t kMaxShelfRecordBytes = 64 * kKiB;

std::string EncodeShelfRecord(const pb::ShelfRecord& record) {
  const std::string body = record.SerializeAsString();
  return std::string(kShelfMagic) + kShelfFormat + BigEndian(Hash64(body)) + body;
}

Result<pb::ShelfRecord> DecodeShelfRecord(std::string_view bytes) {
  if (bytes.size() >= kShelfHeaderBytes && bytes.starts_with(kShelfMagic)) {
    if (bytes[kShelfMagic.size()] > kShelfFormat) {
      return Fail(Code::kUnsupported, "it was written by a later version of PCache");
    }
    const std::string body(bytes.substr(kShelfHeaderBytes));
    pb::ShelfRecord record;
    if (FromBigEndian(bytes.substr(kShelfMagic.size() + 1)) == Hash64(body) &&
        record.ParseFromString(body)) {
      return record;
    }
  }
  return Fail(Code::kCorrupt, "it is damaged");
}

}  // namespace

Shelf::Shelf(const Site& site, pb::Link link, std::shared_ptr<origin::Origin> origin,
             std::string name, std::string packs_url)
    : site_(site),
      link_(std::move(link)),
      origin_(std::move(origin)),
      name_(std::move(name)),
      packs_url_(std::move(packs_url)),
      prefix_(origin::DatasetsPrefix(packs_url_) + name_ + '/') {}

Result<Shelf> Shelf::Open(const Site& site, pb::Link link, std::string name,
                          std::string packs_url) {
  PCACHE_TRY(dataset::CheckName(name));
  auto origin = PCACHE_TRY(site.origins(link.id()));
  return Shelf(site, std::move(link), std::move(origin), std::move(name), std::move(packs_url));
}

Status Shelf::CheckWritable() const {
  if (!link_.read_only() || !packs_url_.empty()) return {};
  return Fail(Code::kReadOnly,
              "the link is read-only, so {} cannot be stored or changed in its origin; a new "
              "dataset can go elsewhere with --packs URL",
              name_);
}

std::string Shelf::VersionKey(uint64_t number) const {
  return fmt::format("{}v{}", versions_prefix(), number);
}

std::string Shelf::DraftKey(uint64_t id) const {
  return fmt::format("{}{:016x}", drafts_prefix(), id);
}

std::string Shelf::DataPrefix(uint64_t id) const {
  return fmt::format("{}{:016x}/", data_prefix(), id);
}

std::string Shelf::SpareKey(const dataset::Object& foreign) const {
  return spares_prefix() + BlobId::OfObject(0, foreign.key, foreign.version).hex() + ".tar";
}

std::string Shelf::UrlOf(std::string_view key) const {
  // A key is never told where the link's origin is.
  const std::string home = site_.job.access_key().empty() ? link_.url() + '/' : "";
  if (packs_url_.empty() || !key.starts_with(prefix_)) return home + std::string(key);
  return std::string(key.substr(key.find(packs_url_)));
}

Result<Catalog> Shelf::ReadCatalog() const {
  Catalog catalog;
  std::vector<Catalog::value_type*> unread;
  for (origin::Object& object : PCACHE_TRY(ListLevel(*origin_, versions_prefix())).objects) {
    const auto number = dataset::ParseVersionName(LastName(object.key));
    if (number) unread.push_back(&*catalog.try_emplace(*number, std::move(object)).first);
  }
  PCACHE_TRY(cluster::FanOut("shelf", kShelfRequests).Run(unread.size(), [&](size_t i) -> Status {
    auto& [number, shelved] = *unread[i];
    shelved.record = ReadVersionAt(shelved.object, number);
    if (shelved.record || Is(shelved.record, Code::kNotFound)) return {};
    shelved.record = Wrap(shelved.record.error(), "the record " + UrlOf(shelved.object.key));
    if (Is(shelved.record, Code::kCorrupt) || Is(shelved.record, Code::kUnsupported)) return {};
    return std::unexpected(shelved.record.error());
  }));
  std::erase_if(catalog,
                [](const auto& entry) { return Is(entry.second.record, Code::kNotFound); });
  return catalog;
}

Result<pb::ShelfRecord> Shelf::ReadRecord(const std::string& key) const {
  origin::Object object = PCACHE_TRY(origin_->Head(key));
  return ReadRecordAt(object);
}

// Follows `object` to its present version, should another PCache replace it meanwhile.
Result<pb::ShelfRecord> Shelf::ReadRecordAt(origin::Object& object) const {
  while (object.size <= kMaxShelfRecordBytes) {
    const Result<std::string> bytes = ReadWhole(*origin_, object);
    if (!Is(bytes, Code::kStale)) return DecodeShelfRecord(PCACHE_TRY(bytes));
    const std::string stale = object.version;
    object = PCACHE_TRY(origin_->Head(object.key));
    if (object.version == stale) break;
  }
  return DecodeShelfRecord({});
}

// Whoever can write to the origin could have written it, so it must not lead off the shelf.
Result<pb::ShelfRecord> Shelf::ReadVersionAt(origin::Object& object, uint64_t number) const {
  pb::ShelfRecord record = PCACHE_TRY(ReadRecordAt(object));
  if (record.packs_url() != packs_url_) {
    return Fail(
        Code::kUnsupported, "it was stored {}, and can be reached only in that way",
        record.packs_url().empty() ? "with no --packs" : "with --packs " + record.packs_url());
  }
  const pb::DatasetVersion& version = record.version();
  const auto is_its_own = [&](const pb::Blob& blob) {
    return blob.key().starts_with(DataPrefix(version.id())) &&
           IsPlainPath('/' + blob.key().substr(prefix_.size()));
  };
  if (version.name() == name_ && version.number() == number && IsPlainPath(version.source()) &&
      is_its_own(version.manifest()) && (!record.has_stamps() || is_its_own(record.stamps()))) {
    return record;
  }
  return Fail(Code::kCorrupt, "it is not that of {}@v{}", name_, number);
}

Result<origin::Object> Shelf::WriteRecord(const std::string& key, pb::ShelfRecord record,
                                          origin::Precondition replaces) const {
  record.set_origin_url(link_.url());
  record.set_packs_url(packs_url_);
  return PutText(*origin_, key, EncodeShelfRecord(record), std::move(replaces));
}

Result<LoadedManifest> Shelf::LoadManifest(const pb::DatasetVersion& version) const {
  const std::string& key = version.manifest().key();
  auto loaded = [&]() -> Result<LoadedManifest> {
    // By its key alone, since a copy of the origin gives every object another version.
    const origin::Object object = PCACHE_TRY(origin_->Head(key));
    if (object.size != version.manifest().size()) {
      return Fail(Code::kCorrupt, "it has {} bytes, not {}", object.size,
                  version.manifest().size());
    }
    LoadedManifest opened = PCACHE_TRY(
        OpenManifest(PCACHE_TRY(DownloadObject(*origin_, object, site_.scratch_directory))));
    if (opened.manifest->digest() == version.digest()) return opened;
    return Fail(Code::kCorrupt, "it is that of another version");
  }();
  if (loaded) return loaded;
  return Wrap(loaded.error(), fmt::format("the manifest of {}@v{}", name_, version.number()));
}

bool HasVersions(const Catalog& catalog) {
  return std::ranges::any_of(
      catalog, [](const auto& entry) { return !entry.second.record || entry.second.is_live(); });
}

uint64_t DraftIdOf(const pb::Job& job) {
  return Hash64(BigEndian(job.id()) + BigEndian(static_cast<uint64_t>(job.created_ns())));
}

bool IsPlainPath(std::string_view path) {
  std::string plain = "/";
  for (const std::string_view name : Split(path, '/')) {
    if (name == "." || name == ".." || name.contains('\0')) return false;
    plain = ChildPath(plain, name);
  }
  return plain == path;
}

}  // namespace pcache::jobs
