#include "worker/drive.h"

#include <cstring>
#include <vector>

#include "base/cancel.h"
#include "base/log.h"
#include "worker/layout.h"

namespace pcache::worker {
namespace {

// Enough to keep an NVMe queue busy.
constexpr size_t kDiskHelpers = 32;
constexpr size_t kMaxQueuedDiskCalls = 1024;
// One bad sector should cost a block, not the disk.
constexpr int kErrorsTolerated = 2;
constexpr Duration kErrorMemory = 60s;
// A checkpoint can leave a slow disk minutes of writing to do.
constexpr int kSyncPatienceFactor = 20;

// A full disk, a damaged file and an impatient caller say nothing about the hardware.
bool BlamesDisk(const Error& error) {
  return error.code != Code::kNoSpace && error.code != Code::kCorrupt &&
         error.code != Code::kInterrupted;
}

}  // namespace

struct Drive::Call {
  std::mutex mutex;
  std::condition_variable finished;
  std::optional<Status> outcome;
};

Drive::Drive(Disk& disk, std::string directory, size_t max_open_files, uint64_t buffer_bytes,
             Duration patience)
    : disk_(disk),
      directory_(std::move(directory)),
      patience_(patience),
      open_files_(max_open_files),
      demand_buffers_(buffer_bytes / 2),
      ahead_buffers_(buffer_bytes / 2),
      helpers_("pcache-disk", kDiskHelpers, kMaxQueuedDiskCalls) {}

std::string Drive::PathOf(const DataFile& file) const {
  return directory_ + "/" + file.name.text();
}

std::shared_ptr<File> Drive::FindOpen(const DataFile& file) {
  const std::scoped_lock lock(mutex_);
  KeptOpen* const found = open_files_.Find(file.name.number);
  if (found == nullptr) return nullptr;
  found->used_at = Now();
  return found->file;
}

void Drive::ReleaseIdle(Duration limit) {
  demand_buffers_.Trim();
  ahead_buffers_.Trim();
  const auto is_idle = [since = Now() - limit](const KeptOpen& kept) {
    return kept.used_at < since;
  };
  std::vector<KeptOpen> idle;  // Outlives the lock, since closing is I/O.
  const std::scoped_lock lock(mutex_);
  while (auto taken = open_files_.TakeOldestIf(is_idle)) idle.push_back(*std::move(taken));
}

Result<std::shared_ptr<File>> Drive::Open(DataFile& file) {
  if (auto open = FindOpen(file)) return open;
  const std::scoped_lock name_lock(file.name_mutex);
  if (file.removed) return Fail(Code::kCorrupt, "{} was removed", PathOf(file));
  auto opened =
      disk_.Open(PathOf(file), file.exists ? Disk::Create::kNo : Disk::Create::kIfMissing);
  if (file.exists && Is(opened, Code::kNotFound)) {
    return Fail(Code::kCorrupt, "{} is missing", PathOf(file));
  }
  std::shared_ptr<File> open = PCACHE_TRY(std::move(opened));
  file.exists = true;
  const std::scoped_lock lock(mutex_);
  open_files_.Put(file.name.number, {open, Now()});
  return open;
}

Result<std::shared_ptr<File>> Drive::OpenWithin(DataFile& file, Duration patience) {
  if (auto open = FindOpen(file)) return open;
  PCACHE_TRY(RunDetached(patience, [this, kept = file.shared_from_this()]() -> Status {
    PCACHE_TRY(Open(*kept));
    return {};
  }));
  return FindOpen(file);
}

Status Drive::Read(DataFile& file, uint64_t offset, std::span<const ByteBuffer> parts,
                   Duration patience) {
  const InHop hop(Hop::kDisk);
  if (const std::shared_ptr<File> open = PCACHE_TRY(OpenWithin(file, patience))) {
    Status read = open->Read(offset, parts, File::Wait::kNo);
    if (!Is(read, Code::kWouldBlock)) return Noted(std::move(read));
  }
  return ReadDetached(file, offset, parts, patience);
}

Status Drive::ReadDetached(DataFile& file, uint64_t offset, std::span<const ByteBuffer> parts,
                           Duration patience) {
  size_t length = 0;
  for (const ByteBuffer part : parts) length += part.size();
  // The helper needs a buffer of its own: a hung read may complete after the caller has left.
  const std::shared_ptr<std::byte[]> buffer = std::make_unique_for_overwrite<std::byte[]>(length);
  PCACHE_TRY(RunDetached(patience, [=, this, kept = file.shared_from_this()]() -> Status {
    return PCACHE_TRY(Open(*kept))->ReadInto(offset, {buffer.get(), length});
  }));
  const std::byte* next = buffer.get();
  for (const ByteBuffer part : parts) {
    if (!part.empty()) std::memcpy(part.data(), next, part.size());
    next += part.size();
  }
  return {};
}

Status Drive::Write(DataFile& file, uint64_t offset, ByteView bytes) {
  return Watched([&]() -> Status { return PCACHE_TRY(Open(file))->Write(offset, bytes); });
}

Status Drive::Sync(DataFile& file) {
  const std::shared_ptr<File> open = PCACHE_TRY(Open(file));
  if (Status synced = WatchedSync([&] { return open->Sync(); }); !synced) {
    file.sync_failed = true;
    return synced;
  }
  if (file.sync_failed) return Fail(Code::kIo, "the disk lost a write to {}", PathOf(file));
  if (!file.name_synced) {
    PCACHE_TRY(WatchedSync([&] { return disk_.SyncDirectory(directory_); }));
    file.name_synced = true;
  }
  return {};
}

void Drive::StartWriteback(DataFile& file, ByteRange range) {
  // Allocating blocks and submitting them costs as much CPU as the write did.
  if (auto open = FindOpen(file)) {
    helpers_.TrySubmit([open = std::move(open), range] { open->StartWriteback(range); });
  }
}

Status Drive::Punch(DataFile& file, ByteRange range) {
  return Watched([&]() -> Status { return PCACHE_TRY(Open(file))->Punch(range); });
}

Status Drive::Truncate(DataFile& file, uint64_t size) {
  return Watched([&]() -> Status { return PCACHE_TRY(Open(file))->Truncate(size); });
}

Result<File::Usage> Drive::Measure(DataFile& file) { return PCACHE_TRY(Open(file))->Measure(); }

Status Drive::Remove(DataFile& file) {
  const std::scoped_lock name_lock(file.name_mutex);
  file.removed = true;
  // The last close frees the blocks, which takes long, so it must not happen under the mutex.
  const std::shared_ptr<File> open = FindOpen(file);
  {
    const std::scoped_lock lock(mutex_);
    open_files_.Erase(file.name.number);
  }
  return Watched([&] { return disk_.Remove(PathOf(file)); });
}

Result<UniqueFd> Drive::OpenReadOnly(const DataFile& file) {
  auto fd = disk_.OpenReadOnly(PathOf(file));
  if (Is(fd, Code::kNotFound)) return Fail(Code::kCorrupt, "{} is missing", PathOf(file));
  return fd;
}

Status Drive::RunDetached(Duration patience, std::function<Status()> work) {
  const auto call = PCACHE_TRY(Detach([this, work = std::move(work)] { return Noted(work()); }));
  return Await(*call, patience);
}

Result<std::shared_ptr<Drive::Call>> Drive::Detach(std::function<Status()> work) {
  auto call = std::make_shared<Call>();
  const bool queued = helpers_.TrySubmit([this, call, work = std::move(work)] {
    Status outcome = [&] {
      const Calls::Entry entry(calls_);
      return work();
    }();
    const std::scoped_lock lock(call->mutex);
    call->outcome = std::move(outcome);
    call->finished.notify_all();
  });
  if (!queued) return Fail(Code::kIo, "the disk of {} is not answering", directory_);
  return call;
}

Status Drive::Await(Call& call, Duration patience) {
  const InHop hop(Hop::kDisk);
  std::unique_lock lock(call.mutex);
  Status waited =
      WaitUntil(call.finished, lock, Now() + patience, [&] { return call.outcome.has_value(); });
  if (call.outcome) return *call.outcome;
  if (Is(waited, Code::kInterrupted)) return waited;
  SetAside("it stopped answering");
  return Fail(Code::kIo, "the disk of {} is not answering", directory_);
}

Drive::Calls::Entry::Entry(Calls& calls) : calls_(calls) {
  const std::scoped_lock lock(calls_.mutex_);
  place_ = calls_.began_.insert(calls_.began_.end(), Now());
  calls_.oldest_ = calls_.began_.front();
}

Drive::Calls::Entry::~Entry() {
  const std::scoped_lock lock(calls_.mutex_);
  calls_.began_.erase(place_);
  calls_.oldest_ = calls_.began_.empty() ? Instant::max() : calls_.began_.front();
}

Status Drive::Noted(Status outcome) {
  if (outcome || !BlamesDisk(outcome.error())) return outcome;
  std::unique_lock lock(mutex_);
  const Instant now = Now();
  if (now - std::exchange(last_error_, now) > kErrorMemory) recent_errors_ = 0;
  const bool too_many = ++recent_errors_ > kErrorsTolerated;
  lock.unlock();
  if (too_many) SetAside(outcome.error().message);
  return outcome;
}

void Drive::SetAside(const std::string& reason) {
  {
    const std::scoped_lock lock(mutex_);
    if (set_aside_) return;
    failure_ = reason;
    set_aside_ = true;
  }
  LogError("setting the cache disk of {} aside: {}", directory_, reason);
}

bool Drive::healthy() {
  if (set_aside_) return false;
  if (!hung()) return true;
  SetAside("it stopped answering");
  return false;
}

bool Drive::hung() const {
  return calls_.AnyOlderThan(patience_) || syncs_.AnyOlderThan(patience_ * kSyncPatienceFactor);
}

std::string Drive::failure() {
  if (healthy()) return {};
  const std::scoped_lock lock(mutex_);
  return failure_;
}

Status Drive::Exercise() {
  if (!healthy()) return Fail(Code::kIo, "it is set aside: {}", failure());
  return RunDetached(patience_, [this]() -> Status {
    const std::string path = directory_ + "/exercise";
    std::string block(kBlockBytes, 'e');
    const auto file = PCACHE_TRY(disk_.Open(path, Disk::Create::kIfMissing));
    PCACHE_TRY(disk_.Remove(path));
    PCACHE_TRY(file->Write(0, AsBytes(block)));
    PCACHE_TRY(file->Sync());
    return file->ReadInto(0, AsBuffer(block));
  });
}

Status Drive::Probe() {
  const std::string path = directory_ + "/probe";
  Status outcome = [&]() -> Status {
    std::string page(kPageBytes, 'p');
    const auto file = PCACHE_TRY(disk_.Open(path, Disk::Create::kIfMissing));
    PCACHE_TRY(file->Write(0, AsBytes(page)));
    if (set_aside_) PCACHE_TRY(file->Sync());
    PCACHE_TRY(file->ReadInto(0, AsBuffer(page)));
    return file->Punch({0, kPageBytes});
  }();
  PCACHE_TRY(disk_.Remove(path));
  if (!outcome && BlamesDisk(outcome.error())) return outcome;
  if (hung()) return Fail(Code::kIo, "the disk of {} is not answering", directory_);
  const std::scoped_lock lock(mutex_);
  recent_errors_ = 0;
  if (set_aside_.exchange(false)) LogInfo("the cache disk of {} works again", directory_);
  return {};
}

}  // namespace pcache::worker
