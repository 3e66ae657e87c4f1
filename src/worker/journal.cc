#include "worker/journal.h"

#include <array>
#include <optional>

#include "base/hash.h"
#include "base/log.h"
#include "worker/plain.h"

namespace pcache::worker {
namespace {

constexpr uint32_t kJournalVersion = 1;
constexpr std::array<char, 8> kJournalMagic = {'P', 'C', 'A', 'C', 'H', 'E', 'J', '\n'};
constexpr uint16_t kFrameMarker = 0xCA9C;

struct JournalHeader {
  std::array<char, 8> magic = kJournalMagic;
  uint32_t version = kJournalVersion;
  uint32_t crc = 0;  // Of the magic and the version.
  uint64_t boot_id = 0;

  [[nodiscard]] uint32_t ExpectedCrc() const {
    return Crc32c(AsBytes(BytesOf(*this).substr(0, offsetof(JournalHeader, crc))));
  }
};

struct JournalFrame {
  uint16_t marker = kFrameMarker;
  uint16_t length = 0;
  uint32_t crc = 0;  // Of the record.
};
static_assert(sizeof(JournalFrame) == Journal::kFrameBytes);

Status WriteJournalHeader(File& file, uint64_t boot_id) {
  JournalHeader header{.boot_id = boot_id};
  header.crc = header.ExpectedCrc();
  return file.Write(0, AsBytes(BytesOf(header)));
}

void AppendFramed(std::string& buffer, std::string_view record) {
  PCACHE_CHECK(!record.empty() && record.size() <= Journal::kMaxRecordBytes);
  const JournalFrame frame{.length = static_cast<uint16_t>(record.size()),
                           .crc = Crc32c(AsBytes(record))};
  buffer.append(BytesOf(frame)).append(record);
}

std::optional<std::string_view> LeadingRecord(std::string_view bytes) {
  JournalFrame frame;
  if (!Take(bytes, frame) || frame.marker != kFrameMarker || frame.length == 0 ||
      frame.length > std::min(bytes.size(), Journal::kMaxRecordBytes)) {
    return std::nullopt;
  }
  const std::string_view record = bytes.substr(0, frame.length);
  if (Crc32c(AsBytes(record)) != frame.crc) return std::nullopt;
  return record;
}

}  // namespace

Journal::Journal(Disk& disk, std::string directory, std::string_view name)
    : disk_(disk), directory_(std::move(directory)), path_(directory_ + "/" + std::string(name)) {}

Status Journal::Open(const std::function<void(std::string_view)>& replay) {
  PCACHE_TRY(disk_.Remove(path_ + ".new"));
  file_ = PCACHE_TRY(disk_.Open(path_, Disk::Create::kIfMissing));
  const uint64_t size = PCACHE_TRY(file_->Measure()).size;
  JournalHeader header;
  if (size < sizeof(header)) {
    // The header comes with the first rewrite, so a full disk does not prevent a start.
    suspect_ = true;
    needs_rewrite_ = true;
    file_bytes_ = sizeof(header);
    return {};
  }
  PCACHE_TRY(file_->ReadInto(0, std::as_writable_bytes(std::span(&header, 1))));
  const bool intact = header.magic == kJournalMagic && header.crc == header.ExpectedCrc();
  if (intact && header.version != kJournalVersion) {
    return Fail(Code::kUnsupported,
                "{} has format {} and this release reads format {}; run the release that wrote it",
                path_, header.version, kJournalVersion);
  }
  suspect_ = !intact || header.boot_id != disk_.BootId();
  return Replay(size, replay);
}

Status Journal::Replay(uint64_t size, const std::function<void(std::string_view)>& replay) {
  std::string window;
  uint64_t position = sizeof(JournalHeader);
  uint64_t good_end = position;
  uint64_t skipped = 0;
  while (position < size) {
    window.resize(std::min(size - position, kMiB));
    PCACHE_TRY(file_->ReadInto(position, AsBuffer(window)));
    // A record that may straddle the window's end waits for the next window.
    const size_t margin = position + window.size() < size ? kFrameBytes + kMaxRecordBytes : 0;
    for (std::string_view left = window; left.size() > margin;) {
      const auto record = LeadingRecord(left);
      const size_t step = record ? kFrameBytes + record->size() : 1;
      if (record) {
        replay(*record);
        skipped += position - good_end;
        good_end = position + step;
      }
      position += step;
      left.remove_prefix(step);
    }
  }
  if (skipped > 0) {
    LogWarning("skipped {} damaged bytes of {}", skipped, path_);
    suspect_ = true;
  }
  file_bytes_ = good_end;
  return good_end < size ? file_->Truncate(good_end) : Status();
}

void Journal::Add(std::string_view record) {
  const std::scoped_lock lock(buffer_mutex_);
  AppendFramed(buffer_, record);
  if (rewriting_) AppendFramed(rewrite_buffer_, record);
}

void Journal::AddToRewrite(std::string_view record) {
  const std::scoped_lock lock(buffer_mutex_);
  AppendFramed(rewrite_buffer_, record);
}

size_t Journal::buffered_bytes() {
  const std::scoped_lock lock(buffer_mutex_);
  return buffer_.size();
}

Status Journal::Flush() {
  const std::scoped_lock write_lock(write_mutex_);
  writing_.clear();
  {
    const std::scoped_lock lock(buffer_mutex_);
    writing_.swap(buffer_);
  }
  if (writing_.empty()) return {};
  Status written = file_->Write(file_bytes_, AsBytes(writing_));
  if (written) {
    file_bytes_ += writing_.size();
  } else {
    const std::scoped_lock lock(buffer_mutex_);
    buffer_.insert(0, writing_);
  }
  return written;
}

Status Journal::Sync() {
  PCACHE_TRY(Flush());
  const std::scoped_lock lock(sync_mutex_);
  if (needs_rewrite_) return Fail(Code::kIo, "the disk lost a write to {}", path_);
  const uint64_t written = file_bytes_;
  if (synced_bytes_ == written) return {};
  Status synced = file_->Sync();
  // The process that renamed the file into place may have been killed before syncing the name.
  if (synced && synced_bytes_ == 0) synced = disk_.SyncDirectory(directory_);
  if (synced) {
    synced_bytes_ = written;
  } else {
    needs_rewrite_ = true;
  }
  return synced;
}

Status Journal::Distrust() {
  const std::scoped_lock lock(write_mutex_);
  return WriteJournalHeader(*file_, 0);
}

Status Journal::Rewrite(const std::function<bool()>& snapshot) {
  const std::scoped_lock rewrite_lock(rewrite_mutex_);
  {
    const std::scoped_lock lock(buffer_mutex_);
    rewriting_ = true;
  }
  Status outcome = WriteReplacement(snapshot);
  if (!outcome) std::ignore = disk_.Remove(path_ + ".new");
  const std::scoped_lock lock(buffer_mutex_);
  rewriting_ = false;
  rewrite_buffer_ = {};
  return outcome;
}

Status Journal::WriteReplacement(const std::function<bool()>& snapshot) {
  auto next = PCACHE_TRY(disk_.Open(path_ + ".new", Disk::Create::kIfMissing));
  PCACHE_TRY(next->Truncate(0));
  PCACHE_TRY(WriteJournalHeader(*next, disk_.BootId()));
  uint64_t size = sizeof(JournalHeader);
  size_t superseded = 0;  // How much of buffer_ the new file covers.
  const auto drain = [&]() -> Status {
    std::string slice;
    {
      const std::scoped_lock lock(buffer_mutex_);
      slice.swap(rewrite_buffer_);
      superseded = buffer_.size();
    }
    return next->Write(std::exchange(size, size + slice.size()), AsBytes(slice));
  };
  for (bool more = true; more;) {
    more = snapshot();
    PCACHE_TRY(drain());
  }
  PCACHE_TRY(next->Sync());  // The bulk, before anyone has to wait.

  const std::scoped_lock sync_lock(sync_mutex_);
  const std::scoped_lock write_lock(write_mutex_);
  PCACHE_TRY(drain());
  PCACHE_TRY(next->Sync());
  PCACHE_TRY(disk_.Rename(path_ + ".new", path_));
  file_ = std::move(next);
  file_bytes_ = size;
  synced_bytes_ = size;
  {
    const std::scoped_lock lock(buffer_mutex_);
    buffer_.erase(0, superseded);
  }
  Status named = disk_.SyncDirectory(directory_);
  needs_rewrite_ = !named;
  return named;
}

}  // namespace pcache::worker
