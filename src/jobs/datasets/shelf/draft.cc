#include <algorithm>
#include <thread>

#include "base/cancel.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/slash_path.h"
#include "jobs/datasets/shelf.h"
#include "jobs/datasets/shelf/adopter.h"
#include "jobs/datasets/shelf/objects.h"
#include "jobs/datasets/shelf/sweep.h"
#include "rpc/job_methods.h"

namespace pcache::jobs {
namespace {

constexpr std::string_view kNoteSuffix = ".note";
// Discarding must not hold up a shutdown for long.
constexpr Duration kDiscardPatience = 20s;

const pb::ShelfRecord* FindLiveRecord(const Catalog& catalog, uint64_t id) {
  for (const auto& [number, shelved] : catalog) {
    if (shelved.is_live() && shelved.has_id(id)) return &*shelved.record;
  }
  return nullptr;
}

class ShelfDraft final : public Draft {
 public:
  ShelfDraft(Shelf shelf, std::string_view source)
      : shelf_(std::move(shelf)),
        source_(ChildPath("/", PathBelow(source, shelf_.link().path()))) {}

  Status Begin() {
    PCACHE_TRY(shelf_.CheckWritable());
    const Catalog catalog = PCACHE_TRY(shelf_.ReadCatalog());
    if (const pb::ShelfRecord* ours = FindLiveRecord(catalog, id_)) {
      published_ = PCACHE_TRY(Adopter(shelf_, catalog).Adopt(*ours));
      Tidy(*ours, nullptr);
      return {};
    }
    const Ledger ledger = PCACHE_TRY(CatchUp(catalog));
    PCACHE_TRY(EndAbandonedDrafts(shelf_));

    Result<pb::ShelfRecord> draft = shelf_.ReadRecord(shelf_.DraftKey(id_));
    if (Is(draft, Code::kNotFound)) {
      draft = pb::ShelfRecord();
      pb::DatasetVersion& version = *draft->mutable_version();
      version.set_id(id_);
      version.set_parent(ledger.versions.empty() ? 0 : ledger.versions.rbegin()->first);
      PCACHE_TRY(shelf_.WriteRecord(shelf_.DraftKey(id_), *draft, std::nullopt));
    }
    const uint64_t parent = PCACHE_TRY(std::move(draft)).version().parent();
    if (parent == 0) return {};
    // Only now, so that a removal elsewhere either sees the draft or is seen here.
    const Status found = FindParent(ledger, parent);
    if (!found) Discard();
    return found;
  }

  [[nodiscard]] const pb::Link& link() const override { return shelf_.link(); }
  [[nodiscard]] origin::Origin& origin() const override { return shelf_.origin(); }
  [[nodiscard]] const std::optional<pb::DatasetVersion>& published() const override {
    return published_;
  }
  [[nodiscard]] const std::optional<pb::DatasetVersion>& parent() const override { return parent_; }

  Result<LoadedManifest> LoadParentManifest() override {
    PCACHE_CHECK(parent_.has_value());
    LoadedManifest loaded = PCACHE_TRY(shelf_.LoadManifest(*parent_));
    const Status checked = loaded.manifest->CheckAll();
    if (checked) return loaded;
    return Wrap(checked.error(),
                fmt::format("the manifest of {}@v{}", shelf_.name(), parent_->number()));
  }

  Result<std::unique_ptr<Download>> LoadParentStamps() override {
    if (parent_stamps_.key().empty()) return nullptr;
    auto stamps = DownloadObject(origin(),
                                 {.key = parent_stamps_.key(),
                                  .size = parent_stamps_.size(),
                                  .version = parent_stamps_.version()},
                                 shelf_.site().scratch_directory);
    if (Is(stamps, Code::kStale)) return nullptr;  // They only save work.
    return stamps;
  }

  Result<dataset::Object> Store(dataset::Object::Kind kind, origin::Upload upload) override {
    const bool pack = kind == dataset::Object::Kind::kPack;
    dataset::Object stored = PCACHE_TRY(StoreAs(pack ? ".tar" : ".file", std::move(upload)));
    stored.kind = kind;
    return stored;
  }

  Status AddNote(std::string_view note) override {
    PCACHE_TRY(PutText(origin(), NewKey(kNoteSuffix), note, std::nullopt));
    return {};
  }

  Result<std::vector<origin::Object>> ListNotes() override {
    auto objects = PCACHE_TRY(ListLevel(origin(), shelf_.DataPrefix(id_))).objects;
    std::erase_if(objects, [](const auto& object) { return !object.key.ends_with(kNoteSuffix); });
    return objects;
  }

  Result<std::string> ReadNote(const origin::Object& note) override {
    return ReadWhole(origin(), note);
  }

  Status Hold(const dataset::Object& object) override {
    pb::HeldObject hold;
    *hold.mutable_object() = BlobOf(object);
    hold.set_spare_key(shelf_.SpareKey(object));
    return HoldObjects(shelf_, {&hold, 1});
  }

  Result<pb::DatasetVersion> Publish(Contents contents) override {
    const LoadedManifest loaded =
        PCACHE_TRY(OpenManifest(PCACHE_TRY(MapWhole(contents.manifest.file))));
    pb::ShelfRecord record = PCACHE_TRY(Describe(*loaded.manifest, contents.added_bytes));
    const pb::Blob manifest =
        BlobOf(PCACHE_TRY(StoreAs(".manifest", UploadOf(loaded.download->bytes()))));
    *record.mutable_version()->mutable_manifest() = manifest;
    if (contents.stamps) {
      const auto stamps = PCACHE_TRY(MapWhole(contents.stamps));
      *record.mutable_stamps() = BlobOf(PCACHE_TRY(StoreAs(".stamps", UploadOf(stamps->bytes()))));
    }
    PCACHE_TRY(CheckNothingMissing(*loaded.manifest));

    record = PCACHE_TRY(Shelve(std::move(record)));
    auto entered = EnterVersion(shelf_, record.version(), source_, 0);
    // The name has been taken meanwhile, for another link or key, so nobody has seen this version.
    if (Is(entered, Code::kExists) || Is(entered, Code::kDenied)) {
      PCACHE_TRY(origin().Delete(shelf_.VersionKey(record.version().number()), std::nullopt));
    }
    published_ = PCACHE_TRY(std::move(entered));
    const bool ours = record.version().manifest().key() == manifest.key();
    Tidy(record, ours ? loaded.manifest.get() : nullptr);
    return *published_;
  }

  void Discard() override {
    // On a thread of its own, because this one has been cancelled if the job has.
    std::jthread([this, hurried = Cancelled()] {
      const Instant deadline = Now() + kDiscardPatience;
      const CancelScope patience([&] { return hurried && Now() > deadline; });
      if (const Status freed = FreeIfGivenUp(hurried); !freed) {
        LogWarning("cannot free all of a draft of {}: {}", shelf_.name(), freed.error().message);
      }
    }).join();
  }

 private:
  // Learns what other PCaches, or a job that was cancelled at its last step, have done.
  Result<Ledger> CatchUp(const Catalog& catalog) {
    Ledger ledger = PCACHE_TRY(ReadLedger(shelf_.site(), shelf_.name()));
    if (!ShareHistory(ledger, catalog)) {
      if (!ledger.versions.empty() || !HasVersions(catalog)) return ledger;
      return Fail(Code::kExists,
                  "{} holds a dataset named {} that this PCache does not know; recover it with "
                  "'pcache dataset import --recover', or choose another name",
                  shelf_.UrlOf(shelf_.prefix()), shelf_.name());
    }
    Adopter adopter(shelf_, catalog);
    PCACHE_TRY(adopter.ForgetRemoved(ledger));
    for (const auto& [number, shelved] : catalog) {
      if (!shelved.is_live() || ledger.versions.contains(number)) continue;
      ledger.versions[number] = PCACHE_TRY(adopter.Adopt(*shelved.record));
    }
    return ledger;
  }

  Status FindParent(const Ledger& ledger, uint64_t number) {
    const auto known = ledger.versions.find(number);
    const auto record = shelf_.ReadRecord(shelf_.VersionKey(number));
    if (!record && !Is(record, Code::kNotFound)) {
      return Wrap(record.error(), "the record " + shelf_.UrlOf(shelf_.VersionKey(number)));
    }
    if (!record || record->removed() || known == ledger.versions.end() ||
        record->version().id() != known->second.id()) {
      return Fail(Code::kStale,
                  "{0}@v{1} has been removed from the origin, so nothing can follow it; 'pcache "
                  "dataset rm {0}@v{1}' forgets it here too",
                  shelf_.name(), number);
    }
    parent_ = known->second;
    parent_stamps_ = record->stamps();
    return {};
  }

  // Random, so that a runner which has been replaced cannot overwrite what its successor stores.
  [[nodiscard]] std::string NewKey(std::string_view suffix) const {
    return fmt::format("{}{:016x}{}", shelf_.DataPrefix(id_), Random64(), suffix);
  }

  Result<dataset::Object> StoreAs(std::string_view suffix, origin::Upload upload) {
    // An upload of less leaves no parts in a bucket, and little in a directory.
    static constexpr uint64_t kNotedUploadBytes = 4 * kMiB;
    upload.key = NewKey(suffix);
    upload.write_id = LastName(upload.key);
    if (upload.size > kNotedUploadBytes) {
      PCACHE_TRY(PutText(origin(), upload.key + std::string(kBegunSuffix), {}, std::nullopt));
    }
    const origin::Object stored = PCACHE_TRY(origin().Put(upload));
    return dataset::Object{.key = upload.key, .version = stored.version, .size = upload.size};
  }

  Result<pb::ShelfRecord> Describe(const dataset::Manifest& manifest, uint64_t added_bytes) const {
    const pb::DatasetTask& task = shelf_.site().job.dataset();
    const dataset::Traits top = PCACHE_TRY(manifest.GetDirectory(dataset::kTopDirectory)).traits;
    pb::ShelfRecord record;
    pb::DatasetVersion& version = *record.mutable_version();
    version.set_name(shelf_.name());
    version.set_id(id_);
    version.set_parent(parent_ ? parent_->number() : 0);
    version.set_source(source_);
    version.set_author(task.author());
    version.set_message(task.message());
    version.set_created_ns(SystemClock().NowNs());
    version.set_digest(std::string(manifest.digest()));
    version.set_files(manifest.file_count());
    version.set_bytes(manifest.total_bytes());
    version.set_added_bytes(added_bytes);
    version.set_mode(top.mode);
    version.set_uid(top.uid);
    version.set_gid(top.gid);
    return record;
  }

  // A draft that was silent for days may have been swept.
  Status CheckNothingMissing(const dataset::Manifest& manifest) {
    const std::string prefix = shelf_.DataPrefix(id_);
    std::set<std::string> stored;
    for (origin::Object& object : PCACHE_TRY(ListLevel(origin(), prefix)).objects) {
      stored.insert(std::move(object.key));
    }
    if (const auto draft = origin().Head(shelf_.DraftKey(id_)); !draft) {
      return Wrap(draft.error(), "the record of this draft");
    }
    return ForEachObject(manifest, [&](const dataset::Object& object) -> Status {
      if (!object.key.starts_with(prefix) || stored.contains(object.key)) return {};
      return Fail(Code::kStale, "{} was deleted after it was stored", shelf_.UrlOf(object.key));
    });
  }

  // Writes the record under the next free number. Returns the one that is there, which is an
  // earlier runner's if that got there first.
  Result<pb::ShelfRecord> Shelve(pb::ShelfRecord record) {
    for (uint64_t tried = 0;;) {
      const Catalog catalog = PCACHE_TRY(shelf_.ReadCatalog());
      if (const pb::ShelfRecord* ours = FindLiveRecord(catalog, id_)) return *ours;
      const Ledger ledger = PCACHE_TRY(CatchUp(catalog));
      const uint64_t number = 1 + std::max({tried, catalog.empty() ? 0 : catalog.rbegin()->first,
                                            ledger.dataset ? ledger.dataset->last_number() : 0});
      record.mutable_version()->set_number(number);
      PCACHE_TRY(CheckStillRunning(shelf_.site()));
      const auto written = shelf_.WriteRecord(shelf_.VersionKey(number), record, "");
      if (written) return record;
      if (!Is(written, Code::kConflict)) return std::unexpected(written.error());
      tried = number;
    }
  }

  // The version exists, so a failure here only leaves garbage. `manifest` is the record's, or null.
  void Tidy(const pb::ShelfRecord& record, const dataset::Manifest* manifest) {
    const Status tidied = [&]() -> Status {
      LoadedManifest loaded;
      if (manifest == nullptr) {
        loaded = PCACHE_TRY(shelf_.LoadManifest(record.version()));
        manifest = loaded.manifest.get();
      }
      std::set<std::string> kept = {record.version().manifest().key(), record.stamps().key()};
      PCACHE_TRY(ForEachObject(*manifest, [&](const dataset::Object& object) {
        kept.insert(object.key);
        return Status();
      }));
      return EndDraft(shelf_, id_, kept);
    }();
    if (!tidied && !Cancelled()) {
      LogWarning("cannot tidy up after a version of {}: {}", shelf_.name(), tidied.error().message);
    }
  }

  Status FreeIfGivenUp(bool interrupted) {
    const Site& site = shelf_.site();
    pb::JobRef ref;
    ref.set_id(site.job.id());
    const pb::Job job =
        PCACHE_TRY(AnswerWithin(3s, [&] { return site.master.Call(rpc::kGetJob, ref); }));
    const bool failing = !interrupted && !rpc::HasEnded(job) && job.runner() == site.job.runner();
    if (!failing && job.state() != pb::Job::CANCELLED) return {};
    if (MayBePublished(PCACHE_TRY(shelf_.ReadCatalog()), id_)) return {};
    PCACHE_TRY(EndDraft(shelf_, id_, {}));
    // Which of its holds other versions share, only their manifests say.
    if (failing && job.kind() == pb::Job::IMPORT_TARS) PCACHE_TRY(SweepShelf(shelf_));
    return {};
  }

  const Shelf shelf_;
  const std::string source_;  // From the link's root.
  const uint64_t id_ = DraftIdOf(shelf_.site().job);
  std::optional<pb::DatasetVersion> published_;
  std::optional<pb::DatasetVersion> parent_;
  pb::Blob parent_stamps_;
};

}  // namespace

Result<std::unique_ptr<Draft>> BeginDraft(const Site& site, std::string_view source) {
  if (!IsPlainPath(source)) return Fail(Code::kInvalid, "'{}' is not a plain path", source);
  const std::string& name = site.job.dataset().name();
  const pb::Link link = PCACHE_TRY(LinkHolding(site, source));
  auto draft = std::make_unique<ShelfDraft>(
      PCACHE_TRY(ChooseShelf(site, link, name, PCACHE_TRY(ReadLedger(site, name)))), source);
  PCACHE_TRY(draft->Begin());
  return draft;
}

}  // namespace pcache::jobs
