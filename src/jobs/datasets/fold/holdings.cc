#include "jobs/datasets/fold/holdings.h"

#include "dataset/pieces.h"
#include "jobs/datasets/fold/crew.h"
#include "jobs/datasets/fold/stamps.h"

namespace pcache::jobs::fold {
namespace {

constexpr uint32_t kFoldNoteFormat = 1;
constexpr size_t kHeadThreads = 32;
// A note can have some megabytes.
constexpr size_t kNoteThreads = 4;
// Labels and the like repeat all the time. Sharing them would save next to nothing, and would take
// them out of their samples' packs.
constexpr uint64_t kSmallestSharedBytes = 512;

// With a path, these keys are met only by the file of that name.
std::string StampKey(const std::string& stamp, const std::string& path) {
  return 's' + stamp + path;
}
std::string DigestKey(const pb::FoldPlace& place, const std::string& path) {
  return 'd' + place.digest() + (place.size() < kSmallestSharedBytes ? path : "");
}

pb::FoldObject ToMessage(const dataset::Object& object) {
  pb::FoldObject message;
  message.set_kind(std::to_underlying(object.kind));
  message.set_key(object.key);
  message.set_version(object.version);
  message.set_size(object.size);
  return message;
}

Result<bool> IsPresent(origin::Origin& origin, const pb::FoldObject& object) {
  auto head = origin.Head(object.key());
  if (Is(head, Code::kNotFound)) return false;
  return PCACHE_TRY(std::move(head)).version == object.version();
}

}  // namespace

Status Holdings::Load() {
  if (draft_.parent()) PCACHE_TRY(LoadParent());
  last_inherited_ = last_object_;
  PCACHE_TRY(LoadNotes());
  return places_.Seal();
}

Status Holdings::LoadParent() {
  // A parent that is damaged must not keep a good version from being made.
  const auto is_lost = [](const auto& part) {
    return Is(part, Code::kCorrupt) || Is(part, Code::kStale) || Is(part, Code::kNotFound);
  };
  auto download = draft_.LoadParentStamps();
  if (is_lost(download) || (download && !*download)) return {};
  const auto stamps_bytes = PCACHE_TRY(std::move(download));
  auto loaded = draft_.LoadParentManifest();
  if (is_lost(loaded)) return {};
  const LoadedManifest parent = PCACHE_TRY(std::move(loaded));
  const dataset::Manifest& manifest = *parent.manifest;
  const auto stamps = Stamps::Open(stamps_bytes->bytes(), manifest);
  if (!stamps) return {};

  const std::vector<uint64_t> numbers = PCACHE_TRY(InheritObjects(manifest));
  for (dataset::FileIndex file = 0; file < manifest.file_count(); ++file) {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    const dataset::Location location = PCACHE_TRY(manifest.Locate(file));
    pb::FoldPlace place;
    place.set_stamp(stamps->stamp(file));
    place.set_digest(stamps->digest(file));
    place.set_size(location.size);
    if (location.size > 0) {
      place.set_object(numbers.at(location.object));
      place.set_offset(location.offset);
      if (place.object() == 0) continue;
    }
    for (uint64_t piece = 0; piece < dataset::PieceCount(location.size); ++piece) {
      place.add_pieces(PCACHE_TRY(manifest.GetPieceHash(file, piece)));
    }
    const std::string path =
        location.size < kSmallestSharedBytes ? PCACHE_TRY(manifest.PathOf(file)) : "";
    const std::string value = place.SerializeAsString();
    // All empty files have one stamp, and a new one must still get into a pack.
    PCACHE_TRY(places_.Add(StampKey(place.stamp(), location.size == 0 ? path : ""), value));
    if (location.size > 0) PCACHE_TRY(places_.Add(DigestKey(place, path), value));
  }
  return {};
}

// The number of each, or 0 if the origin has lost it.
Result<std::vector<uint64_t>> Holdings::InheritObjects(const dataset::Manifest& manifest) {
  std::vector<uint64_t> numbers(manifest.object_count());
  Crew crew("inherit", kHeadThreads);
  for (dataset::ObjectIndex index = 0; index < manifest.object_count(); ++index) {
    PCACHE_TRY(crew.Start([&, index]() -> Status {
      const pb::FoldObject object = ToMessage(PCACHE_TRY(manifest.GetObject(index)));
      if (PCACHE_TRY(IsPresent(draft_.origin(), object))) {
        numbers[index] = PCACHE_TRY(AddObject(object));
      }
      return {};
    }));
  }
  PCACHE_TRY(crew.Finish());
  return numbers;
}

Status Holdings::LoadNotes() {
  const std::vector<origin::Object> notes = PCACHE_TRY(draft_.ListNotes());
  Crew crew("notes", kNoteThreads);
  for (const origin::Object& note : notes) {
    PCACHE_TRY(crew.Start([this, &note] { return LoadNote(note); }));
  }
  return crew.Finish();
}

// One that cannot be used only means that its files are stored again.
Status Holdings::LoadNote(const origin::Object& stored) {
  const std::string bytes = PCACHE_TRY(draft_.ReadNote(stored));
  pb::FoldNote note;
  if (!note.ParseFromString(bytes) || note.format() != kFoldNoteFormat) return {};
  if (!PCACHE_TRY(IsPresent(draft_.origin(), note.object()))) return {};
  const uint64_t number = PCACHE_TRY(AddObject(note.object()));
  for (pb::FoldNote::Member& member : *note.mutable_members()) {
    member.mutable_place()->set_object(number);
    PCACHE_TRY(places_.Add(StampKey(member.place().stamp(), member.path()),
                           member.place().SerializeAsString()));
  }
  return {};
}

Result<std::optional<pb::FoldPlace>> Holdings::FindByStamp(const Item& file) const {
  if (file.node.size() > 0) {
    if (auto place = PCACHE_TRY(Find(StampKey(file.node.stamp(), "")))) return place;
  }
  return Find(StampKey(file.node.stamp(), file.path));
}

Result<std::optional<pb::FoldPlace>> Holdings::FindByDigest(const std::string& path,
                                                            const pb::FoldPlace& measured) const {
  auto place = PCACHE_TRY(Find(DigestKey(measured, path)));
  if (!place || !std::ranges::equal(place->pieces(), measured.pieces())) return std::nullopt;
  place->set_stamp(measured.stamp());
  return place;
}

Result<uint64_t> Holdings::Store(dataset::Object::Kind kind, origin::Upload upload,
                                 pb::FoldNote& note) {
  note.set_format(kFoldNoteFormat);
  *note.mutable_object() = ToMessage(PCACHE_TRY(draft_.Store(kind, std::move(upload))));
  PCACHE_TRY(draft_.AddNote(note.SerializeAsString()));
  return AddObject(note.object());
}

Result<dataset::Object> Holdings::GetObject(uint64_t number) const {
  const auto value = PCACHE_TRY(objects_.Find(BigEndian(number)));
  if (!value) return Fail(Code::kCorrupt, "a scratch file has lost an object");
  const auto object = PCACHE_TRY(ParseRow<pb::FoldObject>(*value));
  return dataset::Object{.kind = static_cast<dataset::Object::Kind>(object.kind()),
                         .key = object.key(),
                         .version = object.version(),
                         .size = object.size()};
}

Result<uint64_t> Holdings::AddObject(const pb::FoldObject& object) {
  const uint64_t number = ++last_object_;
  PCACHE_TRY(objects_.Add(BigEndian(number), object.SerializeAsString()));
  return number;
}

Result<std::optional<pb::FoldPlace>> Holdings::Find(const std::string& key) const {
  const auto value = PCACHE_TRY(places_.Find(key));
  if (!value) return std::nullopt;
  return PCACHE_TRY(ParseRow<pb::FoldPlace>(*value));
}

}  // namespace pcache::jobs::fold
