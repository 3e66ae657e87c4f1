#include "client/datasets/version_reader.h"

#include <algorithm>
#include <cstring>

#include "base/cancel.h"
#include "base/limits.h"
#include "client/datasets/files.h"
#include "client/datasets/mapped_manifest.h"
#include "dataset/names.h"
#include "rpc/dataset_methods.h"

namespace pcache::client {
namespace {

using dataset::kPieceBytes;

constexpr uint64_t kKeptPiecesBytes = 16 * kMiB;
// A read this large overflows a core's cache, so filling that cache first is wasted work.
constexpr uint64_t kLeastStreamedReadBytes = 2 * kMiB;
constexpr uint64_t kLeastStreamedPieceBytes = 64 * kKiB;
// Long enough for the worker to read the same bytes, and so drop its file.
constexpr Duration kDamagedMappingPause = 2s;
// A pack that is damaged in the origin too is not fetched for every read.
constexpr Duration kDamagedObjectPause = 10s;

std::vector<dataset::ObjectIndex> ObjectsOf(std::span<const Piece> pieces) {
  std::vector<dataset::ObjectIndex> objects;
  objects.reserve(pieces.size());
  for (const Piece& piece : pieces) objects.push_back(piece.object);
  std::ranges::sort(objects);
  objects.erase(std::ranges::unique(objects).begin(), objects.end());
  return objects;
}

// The processor foresees neither the jump to a file nor the step to its next page.
void PrefetchStart(ByteView bytes) {
  constexpr size_t kPage = 4 * kKiB;
  constexpr size_t kPages = 8;
  for (size_t at = 0; at < std::min(bytes.size(), kPages * kPage); at += kPage) {
    __builtin_prefetch(bytes.data() + at);
  }
}

}  // namespace

Result<std::unique_ptr<Version>> OpenVersion(rpc::Channel& master, rpc::Channel& worker,
                                             std::string_view reference,
                                             const VersionOptions& options) {
  return PCACHE_TRY(VersionReader::Load(master, worker, reference, options));
}

VersionReader::VersionReader(rpc::Channel& master, rpc::Channel& worker, pb::DatasetVersion record)
    : master_(master),
      record_(std::move(record)),
      objects_(master, record_),
      supply_(objects_, worker),
      kept_(kKeptPiecesBytes) {}

Result<std::unique_ptr<VersionReader>> VersionReader::Load(rpc::Channel& master,
                                                           rpc::Channel& worker,
                                                           std::string_view reference,
                                                           const VersionOptions& options) {
  const dataset::Reference parsed = PCACHE_TRY(dataset::ParseReference(reference));
  pb::DatasetRef request;
  request.set_name(parsed.name);
  request.set_version(parsed.version);
  const pb::DatasetReply found = PCACHE_TRY(master.Call(rpc::kGetDataset, request));
  const pb::DatasetVersion& record = found.version();

  std::unique_ptr<VersionReader> reader(new VersionReader(master, worker, record));
  auto manifest = LoadManifest(reader->supply_, record.manifest().size(), options.map_objects);
  if (manifest && (*manifest)->digest() != record.digest()) {
    manifest = Fail(Code::kCorrupt, "it is that of some other version");
  }
  if (!manifest) {
    return Wrap(std::move(manifest).error(),
                fmt::format("read the manifest of {}@v{}", record.name(), record.number()));
  }
  reader->manifest_ = *std::move(manifest);
  reader->objects_.Adopt(*reader->manifest_);
  reader->local_.emplace(*reader->manifest_, reader->supply_, options.map_objects,
                         options.copied_bytes);
  reader->loader_.emplace(*reader->manifest_, reader->supply_, *reader->local_);
  reader->passthrough_.emplace(*reader->manifest_, reader->supply_);
  return reader;
}

Result<Piece> VersionReader::PieceOf(dataset::FileIndex file, const dataset::Location& location,
                                     uint64_t number, ByteBuffer out) const {
  const uint64_t start = number * kPieceBytes;
  const bool only = location.size <= kPieceBytes;
  return Piece{.file = file,
               .object = location.object,
               .offset = location.offset + start,
               .hash = only ? location.hash : PCACHE_TRY(manifest_->GetPieceHash(file, number)),
               .out = out.first(std::min(kPieceBytes, location.size - start))};
}

Status VersionReader::ReadBatch(std::span<const Wanted> files) {
  std::vector<Piece> pieces;
  pieces.reserve(files.size());
  for (const auto& [file, out] : files) {
    const dataset::Location location = PCACHE_TRY(manifest_->Locate(file));
    if (out.size() != location.size) {
      return Fail(Code::kInvalid, "{} has {} bytes, not {}", Describe(file), location.size,
                  out.size());
    }
    for (uint64_t start = 0; start < location.size; start += kPieceBytes) {
      pieces.push_back(
          PCACHE_TRY(PieceOf(file, location, start / kPieceBytes, out.subspan(start))));
    }
  }
  return Read(std::move(pieces), Way::kBatch);
}

Status VersionReader::ReadRange(dataset::FileIndex file, const dataset::Location& location,
                                uint64_t offset, ByteBuffer out) {
  const Way way = location.size > kPieceBytes ? Way::kStream : Way::kBatch;
  std::vector<Piece> whole;
  while (!out.empty()) {
    const uint64_t number = offset / kPieceBytes;
    const uint64_t skipped = offset % kPieceBytes;
    const uint64_t size = std::min(kPieceBytes, location.size - (offset - skipped));
    const uint64_t count = std::min<uint64_t>(out.size(), size - skipped);
    if (count == size) {
      whole.push_back(PCACHE_TRY(PieceOf(file, location, number, out)));
    } else {
      const Bytes kept = PCACHE_TRY(KeptPiece(file, location, number, way));
      std::memcpy(out.data(), kept.get() + skipped, count);
    }
    offset += count;
    out = out.subspan(count);
  }
  return Read(std::move(whole), way);
}

Result<VersionReader::Bytes> VersionReader::KeptPiece(dataset::FileIndex file,
                                                      const dataset::Location& location,
                                                      uint64_t number, Way way) {
  const PieceKey key(file, number);
  if (const std::scoped_lock lock(mutex_); const Bytes* kept = kept_.Find(key)) return *kept;
  const uint64_t size = std::min(kPieceBytes, location.size - (number * kPieceBytes));
  auto room = std::make_unique_for_overwrite<std::byte[]>(size);
  const Piece piece = PCACHE_TRY(PieceOf(file, location, number, {room.get(), size}));
  PCACHE_TRY(Read({piece}, way));
  const std::scoped_lock lock(mutex_);
  return kept_.Put(key, std::move(room), std::max(size, 4 * kKiB));
}

// For a link that warms by itself. It is only a hint, so no reader waits long for it.
void VersionReader::NoteReading(size_t pieces) {
  static constexpr size_t kPiecesOfAGlance = 16;
  if (pieces_read_ > kPiecesOfAGlance) return;
  const size_t before = pieces_read_.fetch_add(pieces);
  if (before > kPiecesOfAGlance || before + pieces <= kPiecesOfAGlance) return;
  pb::DatasetRef ref;
  ref.set_name(record_.name());
  ref.set_version(fmt::format("v{}", record_.number()));
  ref.set_reading(true);
  std::ignore = AnswerWithin(200ms, [&] { return master_.Call(rpc::kGetDataset, ref); });
}

Status VersionReader::Read(std::vector<Piece> pieces, Way way) {
  NoteReading(pieces.size());
  for (const Piece& piece : pieces) loader_->NoteRead(piece);
  CopyMapped(pieces);
  if (!pieces.empty() && local_->Map(ObjectsOf(pieces))) CopyMapped(pieces);
  if (pieces.empty()) return {};

  const pb::Reach reach = loader_->NoteMisses(pieces);
  PCACHE_TRY(AskWorkers(pieces, way, reach));
  if (!pieces.empty() && EvictDamaged(pieces)) PCACHE_TRY(AskWorkers(pieces, way, reach));
  if (pieces.empty()) return {};
  const Piece& bad = pieces.front();
  return Fail(Code::kCorrupt, "{} is damaged, at byte {} of {}; 'pcache dataset verify' finds all",
              Describe(bad.file), bad.offset, PCACHE_TRY(manifest_->GetObject(bad.object)).key);
}

// The copy is what is checked, since the mapped bytes could change after a check.
void VersionReader::CopyMapped(std::vector<Piece>& pieces) {
  const LocalObjects::View view = local_->Look();
  const auto source_of = [&](const Piece& piece) {
    const ByteView object = view.Of(piece.object);
    const bool inside = piece.offset + piece.out.size() <= object.size();
    return inside ? object.subspan(piece.offset, piece.out.size()) : ByteView();
  };
  uint64_t bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.out.size();
  const bool large_read = bytes >= kLeastStreamedReadBytes;
  size_t left = 0;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (i + 1 < pieces.size()) PrefetchStart(source_of(pieces[i + 1]));
    const Piece& piece = pieces[i];
    if (const ByteView source = source_of(piece); !source.empty()) {
      const bool streams = large_read && source.size() >= kLeastStreamedPieceBytes;
      const auto copy = streams ? dataset::StreamPiece : dataset::CopyPiece;
      if (copy(source, piece.out.data()) == piece.hash) continue;
      local_->Shun(piece.object, kDamagedMappingPause);
    }
    pieces[left++] = piece;
  }
  pieces.resize(left);
}

Status VersionReader::AskWorkers(std::vector<Piece>& pieces, Way way, pb::Reach reach) {
  // Requests follow one another, so large files would have few connections to the origin.
  std::vector<ObjectRange> large;
  for (const Piece& piece : pieces) {
    if (piece.out.size() == kPieceBytes)
      large.push_back({piece.object, {piece.offset, kPieceBytes}});
  }
  if (large.size() > (way == Way::kStream ? 1 : kMaxPayloadBytes / kPieceBytes)) {
    supply_.ReadAhead(large, way == Way::kStream ? pb::ANYWHERE : reach);
  }

  Status read;
  pb::ReadBlobsRequest terms;
  terms.set_reach(reach);
  // A worker that checks the bytes itself finds the damage on its disk, and mends it.
  for (const bool unchecked : {true, false}) {
    if (way != Way::kBatch || !read || pieces.empty()) break;
    terms.set_unchecked(unchecked);
    read = supply_.ReadPieces(pieces, terms);
    if (read && unchecked) std::erase_if(pieces, std::mem_fn(&Piece::IsSound));
  }
  for (size_t i = 0; way == Way::kStream && read && i < pieces.size(); ++i) {
    read = supply_.Read(pieces[i].object, pieces[i].offset, pieces[i].out);
  }
  if (!read) {
    return Wrap(std::move(read).error(), fmt::format("{}@v{}", record_.name(), record_.number()));
  }
  std::erase_if(pieces, std::mem_fn(&Piece::IsSound));
  return {};
}

// A worker finds damage to its disk by itself. This is for bytes that were wrong when they came.
bool VersionReader::EvictDamaged(std::span<const Piece> pieces) {
  bool any = false;
  for (const dataset::ObjectIndex object : ObjectsOf(pieces)) {
    std::unique_lock lock(mutex_);
    const auto [entry, first] = evicted_at_.try_emplace(object, Now());
    if (!first && Now() - entry->second < kDamagedObjectPause) continue;
    entry->second = Now();
    lock.unlock();
    any |= supply_.Evict(object).has_value();
  }
  return any;
}

std::string VersionReader::Describe(dataset::FileIndex file) const {
  return fmt::format("'{}' of {}@v{}", manifest_->PathOf(file).value_or(std::to_string(file)),
                     record_.name(), record_.number());
}

bool VersionReader::IsMapped(dataset::ObjectIndex object) {
  return !local_->Look().Of(object).empty();
}

Result<std::unique_ptr<File>> VersionReader::Open(dataset::FileIndex file) {
  return OpenVersionFile(*this, file, nullptr);
}

Status VersionReader::Prefetch(std::span<const dataset::ObjectIndex> objects) {
  for (const dataset::ObjectIndex object : objects) {
    if (object < manifest_->object_count()) continue;
    return Fail(Code::kInvalid, "there is no pack {}: {}@v{} has {}", object, record_.name(),
                record_.number(), manifest_->object_count());
  }
  loader_->Prefetch(objects);
  return {};
}

}  // namespace pcache::client
