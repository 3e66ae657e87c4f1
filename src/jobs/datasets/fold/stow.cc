#include "jobs/datasets/fold/stow.h"

#include <algorithm>
#include <deque>
#include <future>

#include "jobs/datasets/fold/crew.h"
#include "jobs/datasets/fold/pack.h"

namespace pcache::jobs::fold {
namespace {

constexpr uint64_t kDefaultPackBytes = 32 * kMiB;
constexpr uint64_t kLeastPackBytes = 4 * kKiB;
constexpr uint64_t kMostPackBytes = kGiB;
// Past this a request for each file costs little, and copying it in the origin saves an upload.
constexpr uint64_t kLargestPackedBytes = 8 * kMiB;

// A cold small file costs a round trip to the origin, so many are read at once; and many more may
// wait their turn for the pack, so that one slow read does not idle the threads.
constexpr size_t kReadThreads = 64;
constexpr size_t kMaxWaitingFiles = 2048;
constexpr size_t kPackUploads = 3;
constexpr size_t kLargeFileThreads = 8;

// Those bytes of a file that its base object has too.
std::vector<ByteRange> CleanRanges(const pb::Content& content) {
  std::vector<ByteRange> ranges;
  for (const pb::Extent& extent : content.extents()) {
    if (extent.dirty()) continue;
    if (!ranges.empty() && ranges.back().end() == extent.offset()) {
      ranges.back().length += extent.length();
    } else {
      ranges.push_back({extent.offset(), extent.length()});
    }
  }
  return ranges;
}

class Stower {
 public:
  Stower(const DatasetContext& context, Source& source, Holdings& holdings, SortedTable& places)
      : context_(context),
        source_(source),
        holdings_(holdings),
        places_(places),
        pack_bytes_(
            context.task().pack_bytes() == 0
                ? kDefaultPackBytes
                : std::clamp(context.task().pack_bytes(), kLeastPackBytes, kMostPackBytes)) {}

  Status Run(const SortedTable& inventory) {
    SortedTable::Cursor cursor(inventory);
    while (auto item = PCACHE_TRY(NextItem(cursor))) {
      PCACHE_TRY(uploaders_.outcome());
      PCACHE_TRY(copiers_.outcome());
      if (S_ISLNK(item->node.mode())) context_.tally.AddDone(1, 0);
      if (S_ISREG(item->node.mode())) PCACHE_TRY(Take(*std::move(item)));
    }
    while (!waiting_.empty()) PCACHE_TRY(PackNext());
    if (pack_) PCACHE_TRY(ShipPack());
    PCACHE_TRY(uploaders_.Finish());
    return copiers_.Finish();
  }

 private:
  struct SmallFile {
    Item item;
    pb::FoldPlace place;
    std::string bytes;
    bool held = false;  // Its place is then one that it shares.
  };

  Status Take(Item file) {
    const uint64_t size = file.node.size();
    if (const auto held = PCACHE_TRY(holdings_.FindByStamp(file))) {
      context_.tally.AddDone(1, size);
      return Place(file.path, *held);
    }
    if (size > std::min(kLargestPackedBytes, pack_bytes_)) {
      return copiers_.Start([this, file = std::move(file)]() mutable { return Copy(file); });
    }
    const uint64_t room_bytes = std::max(context_.memory_bytes, 2 * kLargestPackedBytes);
    while (waiting_.size() >= kMaxWaitingFiles || waiting_bytes_ + size > room_bytes) {
      PCACHE_TRY(PackNext());
    }
    std::packaged_task<Result<SmallFile>()> read(
        [this, file = std::move(file)]() mutable { return ReadSmall(std::move(file)); });
    waiting_.push_back(read.get_future());
    waiting_bytes_ += size;
    return readers_.Submit(std::move(read));
  }

  Result<SmallFile> ReadSmall(Item item) {
    SmallFile file{.item = std::move(item)};
    file.bytes.resize(file.item.node.size());
    PCACHE_TRY(source_.WithContent(
        file.item, [&](const pb::Content& content, const Source::Read& read) -> Status {
          PCACHE_TRY(read(0, AsBuffer(file.bytes)));
          file.place = PCACHE_TRY(Measure(content, [&](uint64_t offset, ByteBuffer out) {
            file.bytes.copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
            return Status();
          }));
          return {};
        }));
    if (auto held = PCACHE_TRY(holdings_.FindByDigest(file.item.path, file.place))) {
      file.place = *std::move(held);
      file.held = true;
    }
    return file;
  }

  // Waits for the first of the files that are being read.
  Status PackNext() {
    while (waiting_.front().wait_for(kCancelPollInterval) != std::future_status::ready) {
      if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    }
    SmallFile file = PCACHE_TRY(waiting_.front().get());
    waiting_.pop_front();
    waiting_bytes_ -= file.bytes.size();
    context_.tally.AddDone(1, file.bytes.size());
    if (file.held) return Place(file.item.path, file.place);

    if (pack_ && pack_->EndsBefore(file.item.path)) PCACHE_TRY(ShipPack());
    if (!pack_) pack_ = std::make_shared<Pack>(context_.scratch_directory, pack_bytes_);
    return pack_->Add(file.item, std::move(file.place), file.bytes);
  }

  Status ShipPack() {
    return uploaders_.Start([this, pack = std::exchange(pack_, nullptr)]() -> Status {
      const origin::Upload upload = pack->Finish();
      const Status stored = Store(dataset::Object::Kind::kPack, upload, pack->note());
      return stored ? stored : Wrap(stored.error(), "store a pack");
    });
  }

  // It is read even if the origin copies it, since the manifest needs its hashes.
  Status Copy(Item& file) {
    PCACHE_TRY(source_.Update(file));  // It may have been persisted since it was listed.
    uint64_t counted_bytes = 0;
    PCACHE_TRY(source_.WithContent(
        file, [&](const pb::Content& content, const Source::Read& read) -> Status {
          const auto counting = [&](uint64_t offset, ByteBuffer out) {
            const uint64_t reached = std::max(counted_bytes, offset + out.size());
            context_.tally.AddDone(0, reached - std::exchange(counted_bytes, reached));
            return read(offset, out);
          };
          pb::FoldPlace place = PCACHE_TRY(Measure(content, counting));
          if (const auto held = PCACHE_TRY(holdings_.FindByDigest(file.path, place))) {
            return Place(file.path, *held);
          }
          pb::FoldNote note;
          note.add_members()->set_path(file.path);
          *note.mutable_members(0)->mutable_place() = std::move(place);
          const pb::Blob& base = content.base();
          return Store(dataset::Object::Kind::kCopy,
                       {.size = content.size(),
                        .read = read,
                        .base = {.key = base.key(), .size = base.size(), .version = base.version()},
                        .unchanged = CleanRanges(content)},
                       note);
        }));
    context_.tally.AddDone(1, 0);
    return {};
  }

  Status Store(dataset::Object::Kind kind, const origin::Upload& upload, pb::FoldNote& note) {
    const uint64_t object = PCACHE_TRY(holdings_.Store(kind, upload, note));
    NoteStoredBytes(context_.tally, upload.size);
    for (pb::FoldNote::Member& member : *note.mutable_members()) {
      member.mutable_place()->set_object(object);
      PCACHE_TRY(Place(member.path(), member.place()));
    }
    return {};
  }

  Status Place(std::string_view path, const pb::FoldPlace& place) {
    return places_.Add(KeyOfFile(path), place.SerializeAsString());
  }

  const DatasetContext& context_;
  Source& source_;
  Holdings& holdings_;
  SortedTable& places_;
  const uint64_t pack_bytes_;

  std::deque<std::future<Result<SmallFile>>> waiting_;
  uint64_t waiting_bytes_ = 0;
  std::shared_ptr<Pack> pack_;

  // Last, so that their threads end first.
  ThreadPool readers_{"fold-read", kReadThreads, kMaxWaitingFiles};
  Crew uploaders_{"fold-pack", kPackUploads};
  Crew copiers_{"fold-copy", kLargeFileThreads};
};

}  // namespace

Status Stow(const DatasetContext& context, Source& source, Holdings& holdings,
            const SortedTable& inventory, SortedTable& places) {
  PCACHE_TRY(Stower(context, source, holdings, places).Run(inventory));
  return places.Seal();
}

}  // namespace pcache::jobs::fold
