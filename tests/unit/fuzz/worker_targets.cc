#include <filesystem>
#include <fstream>

#include "fuzz/mutation.h"
#include "fuzz/targets.h"
#include "origin/open.h"
#include "rpc/worker_methods.h"
#include "support/results.h"
#include "support/scratch.h"
#include "worker/journal.h"
#include "worker/layout.h"
#include "worker/worker.h"

namespace pcache::fuzz {
namespace {

using testing::Must;

std::vector<std::string> RecordsIn(const std::string& directory, std::string_view name,
                                   std::string_view then_add = {}) {
  worker::Disk disk;
  worker::Journal journal(disk, directory, name);
  std::vector<std::string> records;
  const Status opened =
      journal.Open([&](std::string_view record) { records.emplace_back(record); });
  if (Is(opened, Code::kUnsupported)) return {std::string(opened.error().message)};
  Must(opened);
  if (!then_add.empty()) {
    journal.Add(then_add);
    records.emplace_back(then_add);
    Must(journal.Flush());
  }
  return records;
}

void WriteRecords(const std::string& directory, std::string_view name,
                  const std::vector<std::string>& records) {
  std::filesystem::remove(std::filesystem::path(directory) / name);
  worker::Disk disk;
  worker::Journal journal(disk, directory, name);
  Must(journal.Open([](std::string_view) {}));
  Must(journal.Rewrite([&] {
    for (const std::string& record : records) {
      if (!record.empty()) journal.AddToRewrite(record.substr(0, worker::Journal::kMaxRecordBytes));
    }
    return false;
  }));
}

// Whatever the file held, what is added to it comes back after the same records.
void FuzzJournal(std::string_view input) {
  static const testing::TempDir kDirectory;
  std::ofstream(kDirectory.path() + "/journal", std::ios::binary) << input;
  const std::vector<std::string> first = RecordsIn(kDirectory.path(), "journal", "added");
  PCACHE_CHECK(RecordsIn(kDirectory.path(), "journal") == first);
}

std::vector<std::string> JournalExamples() {
  const testing::TempDir directory;
  WriteRecords(directory.path(), "journal", {"one", std::string(100, '2'), "three"});
  std::ifstream file(directory.path() + "/journal", std::ios::binary);
  return {{std::istreambuf_iterator<char>(file), {}}};
}

// Blob N has the Nth size. The odd ones are released, which makes them clean.
constexpr std::array<uint64_t, 6> kCachedSizes = {
    100, 200, 70 * kKiB, 80 * kKiB, worker::kChunkBytes + 100, worker::kChunkBytes + 200};

std::string CachedId(size_t number) { return BlobId{7, number + 1}.bytes(); }

class WorkerOn {
 public:
  explicit WorkerOn(const std::string& directory)
      : worker_(worker::Start(
            {.cache_directories = {directory}, .cache_bytes = 64 * kMiB, .space_patience = 10ms},
            [](LinkId) -> Result<std::shared_ptr<origin::Origin>> {
              return Fail(Code::kNotFound, "there is no origin");
            },
            calls)) {}

  [[nodiscard]] bool started() const { return worker_.has_value(); }

  Status Write(const std::string& id, uint64_t offset, uint64_t size) {
    pb::AppendBlobRequest append;
    append.set_id(id);
    append.set_offset(offset);
    append.set_lease(7);
    const std::string bytes(size, 'x');
    rpc::Payload payload{.request = AsBytes(bytes)};
    PCACHE_TRY(calls.Call(rpc::kAppendBlob, append, payload));
    pb::FlushBlobsRequest flush;
    flush.add_ids(id);
    PCACHE_TRY(calls.Call(rpc::kFlushBlobs, flush));
    return {};
  }

  Status Release(const std::string& id, bool dead) {
    pb::ReleaseBlobsRequest release;
    *(dead ? release.add_dead() : release.add_clean()) = id;
    PCACHE_TRY(calls.Call(rpc::kReleaseBlobs, release));
    return {};
  }

  rpc::Dispatcher calls;

 private:
  Result<std::unique_ptr<worker::Worker>> worker_;
};

const std::string& FilledCache() {
  static const testing::TempDir kDirectory;
  if (std::filesystem::is_empty(kDirectory.path())) {
    WorkerOn worker(kDirectory.path());
    for (size_t i = 0; i < kCachedSizes.size(); ++i) {
      Must(worker.Write(CachedId(i), 0, kCachedSizes[i]));
      if (i % 2 == 1) Must(worker.Release(CachedId(i), false));
    }
  }
  return kDirectory.path();
}

// Records that pass their checksums, but are lost, repeated, out of order or wrong, beside real
// data files. The worker starts and serves, or says why not.
void FuzzIndex(std::string_view input) {
  const testing::TempDir directory;
  std::filesystem::copy(FilledCache(), directory.path(), std::filesystem::copy_options::recursive);
  WriteRecords(directory.path(), "pcache.index", SplitParts(input));
  // An odd length stands for a power failure: the journal is then of another boot.
  if (input.size() % 2 == 1) {
    worker::Disk disk;
    worker::Journal journal(disk, directory.path(), "pcache.index");
    Must(journal.Open([](std::string_view) {}));
    Must(journal.Distrust());
  }
  WorkerOn worker(directory.path());
  if (!worker.started()) return;
  std::ignore = worker.calls.Call(rpc::kListDirty, {});
  for (size_t i = 0; i < kCachedSizes.size(); ++i) {
    pb::ReadBlobRequest read;
    read.mutable_blob()->set_id(CachedId(i));
    std::string bytes(kCachedSizes[i], '\0');
    rpc::Payload payload{.reply = AsBuffer(bytes)};
    if (worker.calls.Call(rpc::kReadBlob, read, payload)) {
      PCACHE_CHECK(bytes == std::string(bytes.size(), 'x'));
    }
    std::ignore = worker.Write(CachedId(i), kCachedSizes[i], 10);
    std::ignore = worker.Release(CachedId(i), /*dead=*/i % 3 == 0);
    pb::BlobIds ids;
    ids.add_ids(CachedId(i));
    std::ignore = worker.calls.Call(rpc::kEvictBlobs, ids);
  }
}

std::vector<std::string> IndexExamples() {
  std::vector<std::string> records = RecordsIn(FilledCache(), "pcache.index");
  const std::string one_parity = JoinParts(records);
  records.emplace_back("?");
  return {one_parity, JoinParts(records)};
}

}  // namespace

std::vector<Target> WorkerTargets() {
  return {{"journal", FuzzJournal, JournalExamples, 1000}, {"index", FuzzIndex, IndexExamples, 40}};
}

}  // namespace pcache::fuzz
