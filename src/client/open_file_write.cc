#include "base/limits.h"
#include "base/log.h"
#include "client/compaction.h"
#include "client/open_file.h"
#include "client/write_through.h"
#include "rpc/content.h"

// The write path: bytes go to the worker at once, and the file changes when the master commits
// them.
namespace pcache::client {
namespace {

// Leaves room for the extents that other clients add, or that an upload splits.
constexpr size_t kCompactAtExtents = kMaxExtents - 512;
constexpr uint64_t kCompactionStepBytes = 4 * kMiB;

Status CheckFileSize(uint64_t offset, uint64_t length) {
  if (offset <= kMaxFileBytes && length <= kMaxFileBytes - offset) return {};
  return Fail(Code::kTooLarge, "a file may have {} bytes", kMaxFileBytes);
}

}  // namespace

void OpenFile::AddWriter(bool created) {
  const std::scoped_lock lock(write_mutex_, mutex_);
  ++writers_;
  awaiting_close_ |= created;
}

void OpenFile::RemoveWriter() {
  const std::scoped_lock writing(write_mutex_);
  const Status committed = CommitLocked(Commit::kClosed);
  std::unique_lock lock(mutex_);
  if (--writers_ > 0) return;
  const bool uncommitted = changes_.has_value();
  lock.unlock();
  if (!committed && uncommitted) Lose(committed.error());
  blobs_.RetireAll();
  blobs_.SealRetired();
}

OpenFile::Changes& OpenFile::BeginChange() {
  if (!changes_) changes_ = Changes{.lease = services_.session.lease(), .began = Now()};
  return *changes_;
}

Status OpenFile::Write(uint64_t offset, ByteView bytes) {
  if (bytes.empty()) return {};
  PCACHE_TRY(CheckFileSize(offset, bytes.size()));
  const std::scoped_lock writing(write_mutex_);
  PCACHE_TRY(MakeRoomForExtents());
  PCACHE_TRY(Store(offset, bytes));
  std::unique_lock lock(mutex_);
  Changes& changes = BeginChange();
  changes.mtime_ns = SystemClock().NowNs();
  const bool overdue = Now() - changes.began >= 2 * kCommitInterval;
  lock.unlock();
  // A writer this busy never lets CommitIfOlder in. The bytes are stored whether or not this works.
  if (overdue) std::ignore = CommitLocked(Commit::kVisible);
  return {};
}

Status OpenFile::Store(uint64_t offset, ByteView bytes) {
  const LeaseId lease = changes_ ? changes_->lease : services_.session.lease();
  const Extent extent = PCACHE_TRY(blobs_.Append(offset, bytes, lease));
  const std::scoped_lock lock(mutex_);
  Changes& changes = BeginChange();
  changes.lease = lease;
  changes.extents.Overlay(extent);
  changes.min_size = std::max(changes.min_size, extent.end());
  extents_.Overlay(extent);
  size_ = std::max(size_, extent.end());
  return {};
}

Status OpenFile::MakeRoomForExtents() {
  std::vector<ByteRange> ranges;
  {
    const std::scoped_lock lock(mutex_);
    if (extents_.count() < kCompactAtExtents) return {};
    ranges = PlanCompaction(extents_);
  }
  if (ranges.empty()) {
    return Fail(Code::kTooLarge, "a file may have about {} pieces that are far apart", kMaxExtents);
  }
  Reader reader(services_.worker, services_.max_ahead_bytes, true);
  std::vector<std::byte> buffer;
  for (const ByteRange& range : ranges) {
    for (uint64_t offset = range.offset; offset < range.end(); offset += kCompactionStepBytes) {
      buffer.resize(std::min(kCompactionStepBytes, range.end() - offset));
      buffer.resize(PCACHE_TRY(Read(reader, offset, buffer)));
      if (!buffer.empty()) PCACHE_TRY(Store(offset, buffer));
    }
  }
  return CommitLocked(Commit::kVisible);
}

Status OpenFile::Resize(uint64_t size, bool may_shrink) {
  PCACHE_TRY(CheckFileSize(size, 0));
  PCACHE_TRY(Revalidate());
  const std::scoped_lock lock(write_mutex_, mutex_);
  if (!may_shrink && size <= size_) return {};
  Changes& changes = BeginChange();
  changes.mtime_ns = SystemClock().NowNs();
  changes.min_size = size_ = size;
  if (!may_shrink) return {};
  changes.truncate = std::min(size, changes.truncate.value_or(size));
  changes.extents.Truncate(size);
  extents_.Truncate(size);
  if (size == 0) blobs_.RetireAll();
  return {};
}

Status OpenFile::PunchHole(ByteRange range) {
  PCACHE_TRY(CheckFileSize(range.offset, range.length));
  const std::scoped_lock writing(write_mutex_);
  PCACHE_TRY(MakeRoomForExtents());
  const std::scoped_lock lock(mutex_);
  Changes& changes = BeginChange();
  changes.mtime_ns = SystemClock().NowNs();
  changes.extents.Overlay(
      {.offset = range.offset, .length = range.length, .blob_offset = range.offset});
  extents_.Erase(range);
  return {};
}

Status OpenFile::CommitChanges(Commit level) {
  if (level == Commit::kDurable) {
    // An fsync also covers what other clients have committed.
    PCACHE_TRY(services_.metadata.CatchUp());
    PCACHE_TRY(Revalidate());
  }
  const std::scoped_lock writing(write_mutex_);
  return CommitLocked(level);
}

void OpenFile::CommitIfOlder(Duration age) {
  {
    const std::scoped_lock lock(mutex_);
    if (!changes_ || Now() - changes_->began < age) return;
  }
  // A writer that is waiting for space must not hold up the other files.
  const std::unique_lock writing(write_mutex_, std::try_to_lock);
  // A failure is retried next time, and reported by the file's next flush.
  if (writing) std::ignore = CommitLocked(Commit::kVisible);
}

Status OpenFile::CommitLocked(Commit level) {
  const bool durable = level == Commit::kDurable;
  const bool closing = level == Commit::kClosed;
  if (!changes_ && !durable && !(closing && awaiting_close_)) return {};
  if (services_.session.link().read_only()) return {};

  pb::CommitWritesRequest request;
  pb::FlushBlobsRequest flush;
  {
    const std::scoped_lock lock(mutex_);
    *request.mutable_node() = ToWire(ref_);
    request.set_base(node_->inode.content().base().id());
    std::set<BlobId> blobs;
    if (changes_) {
      if (changes_->truncate) request.set_truncate(*changes_->truncate);
      request.set_min_size(changes_->min_size);
      request.set_mtime_ns(changes_->mtime_ns);
      for (const Extent& extent : changes_->extents.All()) {
        *request.add_extents() = rpc::ToWire(extent);
        if (extent.blob) blobs.insert(extent.blob);
      }
    }
    if (durable) {
      for (const Extent& extent : extents_.All()) {
        if (extent.dirty) blobs.insert(extent.blob);
      }
    }
    for (const BlobId blob : blobs) flush.add_ids(blob.bytes());
  }
  flush.set_durable(durable);
  if (!flush.ids().empty()) PCACHE_TRY(services_.worker.Call(rpc::kFlushBlobs, flush));

  if (durable) *request.mutable_synced() = flush.ids();
  request.set_durable(durable);
  request.set_closed(closing);
  request.set_urgent(level != Commit::kVisible && services_.session.link().write_through());
  const bool changed = changes_.has_value();
  PCACHE_TRY(Send(std::move(request), changed ? changes_->lease : services_.session.lease()));
  awaiting_close_ = !closing && (awaiting_close_ || changed);
  blobs_.SealRetired();
  return {};
}

Status OpenFile::Send(pb::CommitWritesRequest request, LeaseId lease) {
  const Result<Snapshot> node = services_.metadata.Accept(
      services_.session.Send(rpc::kCommitWrites, std::move(request), lease));
  if (!node) {
    const Code code = node.error().code;
    const bool final =
        code == Code::kLeaseExpired || code == Code::kStale || code == Code::kTooLarge;
    if (final && changes_) Lose(node.error());
    return std::unexpected(node.error());
  }
  const std::scoped_lock lock(mutex_);
  changes_.reset();
  replaced_ = replaced_ && (*node)->attributes.outside_version != 0;
  AdoptLocked(*node);
  Rebuild();
  blobs_.RetireWasteful(extents_);
  return {};
}

void OpenFile::Lose(const Error& cause) {
  const std::scoped_lock lock(mutex_);
  LogError("writes to '{}' were lost: {}", ref_.name, cause.message);
  losses_ = {losses_.first + 1, Wrap(cause, "earlier writes were lost").error()};
  changes_.reset();
  Rebuild();
  blobs_.RetireAll();
}

std::pair<uint64_t, Error> OpenFile::losses() const {
  const std::scoped_lock lock(mutex_);
  return losses_;
}

Status OpenFile::AwaitUpload() {
  PCACHE_TRY(Revalidate());
  return AwaitPersisted(services_.session, ref(), false);
}

}  // namespace pcache::client
