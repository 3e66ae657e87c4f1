#pragma once

#include <sys/stat.h>

#include <atomic>
#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>

#include "base/cancel.h"
#include "base/log.h"
#include "rpc/worker_methods.h"
#include "support/faulty_disk.h"
#include "support/results.h"
#include "support/scratch.h"
#include "worker/worker.h"

namespace pcache::worker {

using testing::Eventually;
using testing::FailsWith;
using testing::FaultyDisk;
using testing::Must;
using testing::RandomBytes;
using testing::TempDir;
using Fault = FaultyDisk::Fault;
using Purpose = pb::FetchBlobsRequest::Purpose;

// Serves reads from memory, counts them, and can fail them or hold them back.
class ScriptedOrigin final : public origin::Origin {
 public:
  void Store(const std::string& key, std::string bytes) {
    const std::scoped_lock lock(mutex_);
    objects_[key] = std::move(bytes);
  }
  const std::string& Contents(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    return objects_.at(key);
  }
  void FailWith(std::optional<Code> code) {
    const std::scoped_lock lock(mutex_);
    failure_ = code;
  }
  // Holds the reads of keys that start with `prefix`; nothing lets them all go.
  void Hold(std::optional<std::string> prefix) {
    const std::scoped_lock lock(mutex_);
    held_ = std::move(prefix);
    changed_.notify_all();
  }

  Status Read(std::string_view key, std::string_view version, ByteRange range,
              const Sink& sink) override {
    std::unique_lock lock(mutex_);
    ++requests;
    PCACHE_TRY(WaitUntil(changed_, lock, Instant::max(),
                         [&] { return !held_ || !key.starts_with(*held_); }));
    if (failure_) return Fail(*failure_, "injected origin fault");
    if (version != "v1") return Fail(Code::kStale, "no such version");
    std::string_view left = std::string_view(objects_.at(std::string(key))).substr(range.offset);
    lock.unlock();
    for (left = left.substr(0, range.length); !left.empty();) {
      const std::string_view piece = left.substr(0, 100'003);  // Never a whole number of blocks.
      bytes += piece.size();
      PCACHE_TRY(sink(AsBytes(piece)));
      left.remove_prefix(piece.size());
    }
    return {};
  }

  Status Check() override { return Unused(); }
  Result<origin::Object> Head(std::string_view /*key*/) override { return Unused(); }
  Result<origin::ListPage> List(const origin::ListRequest& /*request*/) override {
    return Unused();
  }
  Result<origin::Object> Put(const origin::Upload& /*upload*/) override { return Unused(); }
  Status Delete(std::string_view /*key*/, const origin::Precondition& /*version*/) override {
    return Unused();
  }
  Status Abandon(std::string_view /*key*/, std::string_view /*write_id*/) override {
    return Unused();
  }
  [[nodiscard]] size_t max_key_bytes() const override { return 1024; }
  [[nodiscard]] origin::Health health() const override { return {}; }

  std::atomic<uint64_t> requests = 0;
  std::atomic<uint64_t> bytes = 0;

 private:
  static std::unexpected<Error> Unused() { return Fail(Code::kUnsupported, "a worker only reads"); }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> objects_;
  std::optional<Code> failure_;
  std::optional<std::string> held_;
};

// A worker on a faulty disk, and shorthand for its calls. Change `options`, then call Boot.
struct WorkerRig : ::testing::Test {
  static constexpr LeaseId kLease = 7;

  WorkerRig() {
    SetLogLevel(LogLevel::kError);
    options.cache_directories = {directory.path() + "/a"};
    options.cache_bytes = 64 * kMiB;
    options.disk = &disk;
    options.space_patience = 100ms;
    options.upkeep_interval = 10ms;
  }
  ~WorkerRig() override { disk.SetFault(Fault::kNone); }

  Status TryBoot() {
    worker.reset();
    calls = std::make_unique<rpc::Dispatcher>();
    worker = PCACHE_TRY(Start(options, [this](LinkId) { return origin; }, *calls));
    return {};
  }
  void Boot() { Must(TryBoot()); }
  void Kill() {
    disk.CutPower();
    worker.reset();
    disk.Resume();
  }
  void LosePower(double loss = 1.0) {
    disk.CutPower();
    worker.reset();
    disk.Reboot(loss);
  }

  pb::Blob Object(const std::string& key, std::string bytes) {
    pb::Blob blob;
    blob.set_id(BlobId::OfObject(1, key, "v1").bytes());
    blob.set_size(bytes.size());
    blob.set_key(key);
    blob.set_version("v1");
    origin->Store(key, std::move(bytes));
    return blob;
  }
  pb::Blob Object(const std::string& key, size_t size) {
    return Object(key, RandomBytes(size, std::hash<std::string>()(key)));
  }
  static pb::Blob Written() {
    pb::Blob blob;
    blob.set_id(BlobId::Random().bytes());
    return blob;
  }

  Result<std::string> Read(const pb::Blob& blob, uint64_t offset, size_t length,
                           bool new_use = false) {
    pb::ReadBlobRequest request;
    *request.mutable_blob() = blob;
    request.set_offset(offset);
    request.set_new_use(new_use);
    std::string bytes(length, '\0');
    rpc::Payload payload{.reply = AsBuffer(bytes)};
    PCACHE_TRY(calls->Call(rpc::kReadBlob, request, payload));
    return bytes;
  }
  // Reads it all, as a client would, and compares it with the origin's.
  bool ReadsRight(const pb::Blob& blob) {
    const std::string_view expected = origin->Contents(blob.key());
    for (uint64_t offset = 0; offset < blob.size(); offset += 256 * kKiB) {
      const std::string_view piece = expected.substr(offset, 256 * kKiB);
      if (Must(Read(blob, offset, piece.size(), offset == 0)) != piece) return false;
    }
    return true;
  }
  bool Holds(const pb::Blob& blob, std::string_view bytes) {
    return Must(Read(blob, 0, bytes.size())) == bytes;
  }
  Result<uint32_t> Fetch(Purpose purpose, const std::vector<pb::Blob>& blobs) {
    pb::FetchBlobsRequest request;
    request.set_purpose(purpose);
    for (const pb::Blob& blob : blobs) {
      auto& range = *request.add_ranges();
      *range.mutable_blob() = blob;
      range.set_length(blob.size());
    }
    return PCACHE_TRY(calls->Call(rpc::kFetchBlobs, request)).accepted();
  }
  Status Append(const pb::Blob& blob, uint64_t offset, std::string_view bytes) {
    pb::AppendBlobRequest request;
    request.set_id(blob.id());
    request.set_offset(offset);
    request.set_lease(kLease);
    rpc::Payload payload{.request = AsBytes(bytes)};
    PCACHE_TRY(calls->Call(rpc::kAppendBlob, request, payload));
    return {};
  }
  Status Flush(const pb::Blob& blob, bool durable) {
    pb::FlushBlobsRequest request;
    request.add_ids(blob.id());
    request.set_durable(durable);
    PCACHE_TRY(calls->Call(rpc::kFlushBlobs, request));
    return {};
  }
  static pb::BlobIds IdsOf(const pb::Blob& blob) {
    pb::BlobIds ids;
    ids.add_ids(blob.id());
    return ids;
  }
  void Release(const pb::Blob& blob, bool dead = false) {
    pb::ReleaseBlobsRequest request;
    *(dead ? request.add_dead() : request.add_clean()) = blob.id();
    Must(calls->Call(rpc::kReleaseBlobs, request));
  }
  void Pin(Ino owner, const std::vector<pb::Blob>& blobs) {
    pb::PinBlobsRequest request;
    request.set_owner(owner);
    for (const pb::Blob& blob : blobs) request.add_ids(blob.id());
    Must(calls->Call(rpc::kPinBlobs, request));
  }
  Result<std::pair<pb::Loan, UniqueFd>> Borrow(const pb::Blob& blob) {
    pb::BorrowBlobRequest request;
    request.set_id(blob.id());
    request.set_size(blob.size());
    rpc::Payload payload;
    pb::Loan loan = PCACHE_TRY(calls->Call(rpc::kBorrowBlob, request, payload));
    return std::pair(std::move(loan), std::move(payload.descriptor));
  }
  pb::StatBlobsReply::State Stat(const pb::Blob& blob) {
    pb::StatBlobsRequest request;
    request.add_ranges()->set_id(blob.id());
    request.mutable_ranges(0)->set_length(UINT64_MAX);
    return Must(calls->Call(rpc::kStatBlobs, request)).states(0);
  }
  pb::ListDirtyReply Dirty() { return Must(calls->Call(rpc::kListDirty, {})); }
  pb::WorkerStatus Report() { return Must(calls->Call(rpc::kWorkerStatus, {})); }

  // What du would say of the files.
  uint64_t BytesOnDisk() {
    uint64_t bytes = 0;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(directory.path())) {
      struct stat status{};
      if (::stat(entry.path().c_str(), &status) == 0 && S_ISREG(status.st_mode)) {
        bytes += status.st_blocks * 512;
      }
    }
    return bytes;
  }
  static void FlipByte(const std::string& path, std::streamoff offset) {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    const int byte = file.seekg(offset).get();
    ASSERT_TRUE(file.seekp(offset).put(static_cast<char>(~byte))) << path;
  }
  void FlipByteInEveryDataFile(std::streamoff offset) {
    const std::string data = options.cache_directories.front() + "/pcache.data";
    for (const auto& entry : std::filesystem::directory_iterator(data)) {
      FlipByte(entry.path(), offset);
    }
  }

  TempDir directory;
  FaultyDisk disk;
  std::shared_ptr<ScriptedOrigin> origin = std::make_shared<ScriptedOrigin>();
  Options options;
  std::unique_ptr<rpc::Dispatcher> calls;
  std::unique_ptr<Worker> worker;
};

}  // namespace pcache::worker
