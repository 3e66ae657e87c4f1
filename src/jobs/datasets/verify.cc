#include <algorithm>
#include <mutex>
#include <set>

#include "base/cancel.h"
#include "base/slash_path.h"
#include "cluster/fan_out.h"
#include "dataset/external_sorter.h"
#include "dataset/pieces.h"
#include "jobs/datasets/shelf/ledger.h"
#include "jobs/datasets/shelf/objects.h"
#include "jobs/datasets/shelf_jobs.h"
#include "rpc/dataset_methods.h"

namespace pcache::jobs {
namespace {

constexpr uint64_t kVerifyReadBytes = 8 * dataset::kPieceBytes;
constexpr uint64_t kMaxVerifyReads = 32;
constexpr int kObjectsLocatedAtOnce = 1000;

// Reads each object of one version from front to back, in parallel ranges, and checks its files.
class Verifier {
 public:
  Verifier(const DatasetContext& context, const Shelf& shelf, const dataset::Manifest& manifest,
           std::string top)
      : context_(context), shelf_(shelf), manifest_(manifest), top_(std::move(top)) {}

  Status Verify() {
    PCACHE_TRY(LocateObjects());
    PCACHE_TRY(SortFiles());
    const size_t threads =
        std::clamp<uint64_t>(context_.memory_bytes / kVerifyReadBytes, 2, kMaxVerifyReads);
    return cluster::FanOut("verify", threads).Run(threads, [this](size_t) -> Status {
      for (std::string buffer;;) {
        const std::vector<Part> parts = PCACHE_TRY(TakeNeighbours());
        if (parts.empty()) return {};
        PCACHE_TRY(Check(parts, buffer));
      }
    });
  }

 private:
  // Whole pieces of a file.
  struct Part {
    dataset::FileIndex file = 0;
    dataset::Location location;
    ByteRange range;  // In the file.

    [[nodiscard]] uint64_t start() const { return location.offset + range.offset; }
    [[nodiscard]] uint64_t end() const { return location.offset + range.end(); }
  };

  Status LocateObjects() {
    pb::LocateObjectsRequest request;
    request.set_name(shelf_.name());
    for (dataset::ObjectIndex index = 0; index < manifest_.object_count();) {
      *request.add_objects() = BlobOf(PCACHE_TRY(manifest_.GetObject(index++)));
      if (request.objects_size() < kObjectsLocatedAtOnce && index < manifest_.object_count()) {
        continue;
      }
      const auto reply = PCACHE_TRY(shelf_.site().master.Call(rpc::kLocateObjects, request));
      objects_.insert(objects_.end(), reply.objects().begin(), reply.objects().end());
      request.clear_objects();
    }
    return {};
  }

  Status SortFiles() {
    for (dataset::FileIndex file = 0; file < manifest_.file_count(); ++file) {
      if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
      const dataset::Location location = PCACHE_TRY(manifest_.Locate(file));
      if (location.size == 0) {
        context_.tally.AddDone(1, 0);
      } else {
        PCACHE_TRY(
            files_->Add(BigEndian(location.object) + BigEndian(location.offset), BigEndian(file)));
      }
    }
    return {};
  }

  // The next parts that one read can cover. None at the end.
  Result<std::vector<Part>> TakeNeighbours() {
    const std::scoped_lock lock(mutex_);
    std::vector<Part> parts;
    while (true) {
      if (next_.range.length == 0) {
        const auto record = PCACHE_TRY(files_->Next());
        if (!record) return parts;
        next_.file = FromBigEndian(record->value);
        next_.location = PCACHE_TRY(manifest_.Locate(next_.file));
        next_.range = {0, std::min(next_.location.size, kVerifyReadBytes)};
      }
      // Hard links overlap, so a part may even start before the one ahead of it.
      if (!parts.empty() && (next_.location.object != parts.front().location.object ||
                             next_.start() < parts.front().start() ||
                             next_.end() > parts.front().start() + kVerifyReadBytes)) {
        return parts;
      }
      parts.push_back(next_);
      const uint64_t done = next_.range.end();
      next_.range = {done, std::min(next_.location.size - done, kVerifyReadBytes)};
    }
  }

  Status Check(const std::vector<Part>& parts, std::string& buffer) {
    const pb::Blob& object = objects_.at(parts.front().location.object);
    const uint64_t start = parts.front().start();
    buffer.resize(std::ranges::max(parts, {}, &Part::end).end() - start);
    const Status read =
        ReadInto(shelf_.origin(), object.key(), object.version(), start, AsBuffer(buffer));
    // An origin that does not answer says nothing about the files.
    if (Cancelled() || Is(read, Code::kUnavailable) || Is(read, Code::kDenied)) PCACHE_TRY(read);

    for (const Part& part : parts) {
      const ByteView bytes = AsBytes(buffer).subspan(part.start() - start, part.range.length);
      if (Is(read, Code::kStale)) {
        PCACHE_TRY(Blame(part, Fail(Code::kStale, "{} is gone, or was changed outside PCache",
                                    shelf_.UrlOf(object.key()))));
      } else if (!read) {
        PCACHE_TRY(Blame(part, std::unexpected(read.error())));
      } else if (!dataset::CheckPieces(manifest_, part.file, part.location, part.range.offset,
                                       bytes)) {
        PCACHE_TRY(Blame(
            part, Fail(Code::kCorrupt, "its bytes in {} are damaged", shelf_.UrlOf(object.key()))));
      }
      context_.tally.AddDone(part.range.offset == 0 ? 1 : 0, part.range.length);
    }
    return {};
  }

  Status Blame(const Part& part, const std::unexpected<Error>& damage) {
    if (part.location.size > kVerifyReadBytes) {
      const std::scoped_lock lock(mutex_);
      if (!blamed_.insert(part.file).second) return {};
    }
    context_.tally.AddFailure(ChildPath(top_, PCACHE_TRY(manifest_.PathOf(part.file))),
                              damage.error());
    return {};
  }

  const DatasetContext& context_;
  const Shelf& shelf_;
  const dataset::Manifest& manifest_;
  const std::string top_;
  std::vector<pb::Blob> objects_;  // As the origin has them now.

  std::mutex mutex_;  // Guards what follows.
  const std::unique_ptr<dataset::ExternalSorter> files_ =
      dataset::ExternalSorter::Create(context_.scratch_directory);
  Part next_;
  std::set<dataset::FileIndex> blamed_;  // Only those that have several parts.
};

// What recovery would start from.
Status VerifyRecord(const Shelf& shelf, const pb::DatasetVersion& version) {
  const std::string key = shelf.VersionKey(version.number());
  const auto record = shelf.ReadRecord(key);
  if (!record) return Wrap(record.error(), "the record " + shelf.UrlOf(key));
  if (record->version().id() == version.id() && !record->removed()) return {};
  return Fail(Code::kStale, "it has been removed from the origin");
}

Status VerifyFiles(const DatasetContext& context, const Shelf& shelf,
                   const pb::DatasetVersion& version, const std::string& top) {
  const LoadedManifest loaded = PCACHE_TRY(shelf.LoadManifest(version));
  if (const Status checked = loaded.manifest->CheckAll(); !checked) {
    return Wrap(checked.error(), shelf.UrlOf(version.manifest().key()));
  }
  const pb::Blob& manifest = version.manifest();
  if (PCACHE_TRY(shelf.origin().Head(manifest.key())).version != manifest.version()) {
    return Fail(Code::kStale,
                "its manifest has been replaced by a copy; 'pcache dataset import --recover' "
                "takes that in");
  }
  return Verifier(context, shelf, *loaded.manifest, top).Verify();
}

}  // namespace

Status VerifyDataset(const DatasetContext& context) {
  const Site site = SiteOf(context);
  const pb::DatasetTask& task = context.task();
  Ledger ledger = PCACHE_TRY(ReadLedger(site, task.name()));
  std::erase_if(ledger.versions, [&](const auto& known) { return !IsAskedFor(task, known.first); });
  if (ledger.versions.empty() || std::cmp_less(ledger.versions.size(), task.numbers_size())) {
    return Fail(Code::kNotFound, "a version of {} has been removed meanwhile", task.name());
  }
  const Shelf shelf = PCACHE_TRY(ShelfOf(site, *ledger.dataset));
  context.tally.Update([&](pb::Job::Progress& progress) {
    for (const auto& [number, version] : ledger.versions) {
      progress.set_total_files(progress.total_files() + version.files());
      progress.set_total_bytes(progress.total_bytes() + version.bytes());
    }
    progress.set_counted(true);
  });

  for (const auto& [number, version] : ledger.versions) {
    const std::string top = PathInDatasets(task.name(), fmt::format("v{}", number));
    const auto note = [&](Status outcome) -> Status {
      if (outcome || Cancelled() || Is(outcome, Code::kUnavailable)) return outcome;
      context.tally.AddFinalFailure(top, outcome.error());
      return {};
    };
    PCACHE_TRY(note(VerifyRecord(shelf, version)));
    PCACHE_TRY(note(VerifyFiles(context, shelf, version, top)));
    NoteVersion(context.tally, task.name(), number);
  }
  return {};
}

}  // namespace pcache::jobs
