#include "worker/pins.h"

#include <algorithm>

#include "worker/plain.h"

namespace pcache::worker {
namespace {

constexpr std::string_view kPinsName = "pcache.pins";
constexpr uint64_t kMemoryPerPin = 160;
constexpr uint64_t kJournalBytesPerPin = 40;
constexpr size_t kIdsPerPinRecord = 62;
constexpr size_t kOwnersPerSlice = 1024;

// Followed by ids. An owner with many takes several records.
struct PinRecord {
  Ino owner = 0;
  uint64_t continued = 0;  // 0 replaces the owner's blobs; 1 adds to them.
};

template <typename Emit>
void EncodePins(Ino owner, std::span<const BlobId> ids, Emit emit) {
  for (size_t done = 0; done == 0 || done < ids.size(); done += kIdsPerPinRecord) {
    std::string record(BytesOf(PinRecord{.owner = owner, .continued = done > 0 ? 1U : 0U}));
    for (const BlobId& id : ids.subspan(done, std::min(kIdsPerPinRecord, ids.size() - done))) {
      record.append(BytesOf(id));
    }
    emit(record);
  }
}

}  // namespace

Status Pins::Open(std::span<const std::string> directories) {
  const auto replay = [this](std::string_view record) { Replay(record); };
  journal_ = std::make_unique<Journal>(disk_, directories.front(), kPinsName);
  PCACHE_TRY(journal_->Open(replay));
  // The directories may have been given in another order last time.
  for (const std::string& directory : directories.subspan(1)) {
    const std::string path = directory + "/" + std::string(kPinsName);
    if (Is(disk_.OpenReadOnly(path), Code::kNotFound)) continue;
    PCACHE_TRY(Journal(disk_, directory, kPinsName).Open(replay));
    PCACHE_TRY(Rewrite());
    PCACHE_TRY(disk_.Remove(path));
  }
  return {};
}

void Pins::Replay(std::string_view record) {
  PinRecord header;
  if (!Take(record, header)) return;
  std::vector<BlobId> changed;
  if (header.continued == 0 && (header.owner != 0 || record.empty())) Unpin(header.owner, changed);
  for (BlobId id; Take(record, id);) Pin(header.owner, id);
}

void Pins::Pin(Ino owner, BlobId id) {
  owners_[owner].push_back(id);
  ++counts_[id];
  ++total_;
}

void Pins::Unpin(Ino owner, std::vector<BlobId>& changed) {
  const auto [first, last] =
      owner == 0 ? std::pair(owners_.begin(), owners_.end()) : owners_.equal_range(owner);
  for (auto entry = first; entry != last; ++entry) {
    for (const BlobId& id : entry->second) {
      if (--counts_[id] == 0) counts_.erase(id);
      changed.push_back(id);
      --total_;
    }
  }
  owners_.erase(first, last);
}

Result<std::vector<BlobId>> Pins::Set(Ino owner, std::vector<BlobId> ids) {
  if (owner == 0 && !ids.empty()) return Fail(Code::kInvalid, "a pin needs an owner");
  const std::scoped_lock lock(mutex_);
  const auto known = owners_.find(owner);
  const size_t before = known != owners_.end() ? known->second.size() : 0;
  if (owner != 0 && before == 0 && ids.empty()) return ids;
  if (ids.size() > before && (total_ - before + ids.size()) * kMemoryPerPin > memory_bytes_) {
    return Fail(Code::kNoSpace, "no memory for more than {} pins; unpin some, or raise --memory",
                total_);
  }
  EncodePins(owner, ids, [&](std::string_view record) { journal_->Add(record); });
  std::vector<BlobId> changed = ids;
  Unpin(owner, changed);
  for (const BlobId& id : ids) Pin(owner, id);
  return changed;
}

bool Pins::Contains(BlobId id) {
  const std::scoped_lock lock(mutex_);
  return counts_.contains(id);
}

Status Pins::Checkpoint() {
  std::unique_lock lock(mutex_);
  const bool bloated = journal_->file_bytes() > (2 * total_ * kJournalBytesPerPin) + (64 * kKiB);
  lock.unlock();
  return bloated || journal_->needs_rewrite() ? Rewrite() : journal_->Sync();
}

Status Pins::Rewrite() {
  Ino after = 0;
  return journal_->Rewrite([&] {
    const std::scoped_lock lock(mutex_);
    auto entry = owners_.upper_bound(after);
    for (size_t i = 0; i < kOwnersPerSlice && entry != owners_.end(); ++i, ++entry) {
      after = entry->first;
      EncodePins(after, entry->second,
                 [&](std::string_view record) { journal_->AddToRewrite(record); });
    }
    return entry != owners_.end();
  });
}

}  // namespace pcache::worker
