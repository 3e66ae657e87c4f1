#include "base/limits.h"
#include "base/log.h"
#include "base/size_text.h"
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
constexpr int kMaxFlushAttempts = 3;

// Whether sending the commit again is of no use.
bool IsRefusal(Code code) {
  return code == Code::kLeaseExpired || code == Code::kStale || code == Code::kTooLarge ||
         code == Code::kReadOnly || code == Code::kDenied || code == Code::kInvalid;
}

Status CheckFileSize(uint64_t offset, uint64_t length) {
  if (offset <= kMaxFileBytes && length <= kMaxFileBytes - offset) return {};
  return Fail(Code::kTooLarge, "a file may have {} bytes", kMaxFileBytes);
}

}  // namespace

void OpenFile::Inherit(const Inheritance& earlier) {
  const std::scoped_lock lock(write_mutex_, mutex_);
  if (earlier.loss) losses_ = {1, *earlier.loss};
  writing_since_ = earlier.writing_since;
  locked_under_ = earlier.locked_under;
  // A close that is being repeated may have committed, and not yet have had its copies.
  unclosed_ = rpc::DirtyBlobs(node_->inode.content());
  notes_.End(Standing());
}

pb::WriterNote OpenFile::Standing() const {
  pb::WriterNote writer;
  if (!notes_) return writer;
  writer.set_lease(changes_ ? changes_->lease : services_.session.lease());
  *writer.mutable_node() = ToWire(ref_);
  writer.set_base(node_->inode.content().base().id());
  writer.set_writing_since(writing_since_);
  writer.set_lost(losses_.first != 0);
  return writer;
}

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
  unclosed_.clear();
  blobs_.RetireAll();
  blobs_.SealRetired();
}

Changes& OpenFile::BeginChange() {
  if (writing_since_ == 0) writing_since_ = node_->revision;
  if (changes_) return *changes_;
  changes_ = Changes{.lease = lease_, .began = Now()};
  if (notes_) notes_.Begin(Standing());
  return *changes_;
}

Status OpenFile::Write(const Opening& by, uint64_t offset, ByteView bytes) {
  if (bytes.empty()) return {};
  PCACHE_TRY(CheckFileSize(offset, bytes.size()));
  const std::scoped_lock writing(write_mutex_);
  PCACHE_TRY(PrepareChange(by));
  PCACHE_TRY(CheckQuota(offset + bytes.size()));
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
  const Extent extent = PCACHE_TRY(blobs_.Append(offset, bytes, lease_));
  const std::scoped_lock lock(mutex_);
  BeginChange().Overlay(extent);
  notes_.Overlay(extent);
  extents_.Overlay(extent);
  size_ = std::max(size_, extent.end());
  return {};
}

// A write is refused now or never: refusing its commit would lose what had been accepted.
Status OpenFile::CheckQuota(uint64_t end) {
  if (end <= allowed_size_ || !services_.metadata.has_rules() || end <= attributes().size)
    return {};
  const pb::Limits limits = PCACHE_TRY(services_.metadata.GetLimits(ref()));
  const uint64_t room = limits.max_bytes() - std::min(limits.max_bytes(), limits.used_bytes());
  allowed_size_ =
      limits.max_bytes() == 0 ? kMaxFileBytes : limits.size() + std::min(room, kMaxFileBytes);
  if (end <= allowed_size_) return {};
  return Fail(Code::kQuota, "'{}' would pass a quota of {}; see 'pcache quota ls'", ref().name,
              FormatSize(limits.max_bytes()));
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

Status OpenFile::Resize(const Opening& by, uint64_t size, bool may_shrink) {
  PCACHE_TRY(CheckFileSize(size, 0));
  PCACHE_TRY(Revalidate());
  const std::scoped_lock writing(write_mutex_);
  PCACHE_TRY(PrepareChange(by));
  PCACHE_TRY(CheckQuota(size));
  const std::scoped_lock lock(mutex_);
  if (!may_shrink && size <= size_) return {};
  Changes& changes = BeginChange();
  changes.mtime_ns = SystemClock().NowNs();
  changes.Resize(size, may_shrink);
  notes_.Resize(size, may_shrink);
  size_ = size;
  if (!may_shrink) return {};
  extents_.Truncate(size);
  if (size == 0) blobs_.RetireAll();
  return {};
}

Status OpenFile::PunchHole(const Opening& by, ByteRange range) {
  PCACHE_TRY(CheckFileSize(range.offset, range.length));
  const std::scoped_lock writing(write_mutex_);
  PCACHE_TRY(PrepareChange(by));
  PCACHE_TRY(MakeRoomForExtents());
  const std::scoped_lock lock(mutex_);
  Changes& changes = BeginChange();
  changes.mtime_ns = SystemClock().NowNs();
  const Extent hole{.offset = range.offset, .length = range.length, .blob_offset = range.offset};
  changes.Overlay(hole);
  notes_.Overlay(hole);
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
  // Another handle's close may have committed our writes, and be waiting for the origin.
  if (level == Commit::kClosed && short_of_copies_) awaiting_close_ = true;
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

// Under the writers' lock, or a write that had waited for it could land beyond lost ones, and leave
// zeros in their place.
Status OpenFile::PrepareChange(const Opening& by) {
  PCACHE_TRY(SettleEarlierChanges());
  PCACHE_TRY(CheckNoLoss(by));
  lease_ = changes_ ? changes_->lease : services_.session.lease();
  const LeaseId locked_under = locked_under_;
  if (locked_under == 0 || locked_under == lease_ || by.lease == lease_) return {};
  return Fail(Code::kLeaseExpired, "the lock on '{}' was lost with this client's lease",
              ref().name);
}

Status OpenFile::SettleEarlierChanges() {
  if (unsettled_) return SendUnsettled();
  if (!changes_ || changes_->lease == services_.session.lease()) return {};
  auto ended =
      Fail(Code::kLeaseExpired, "this client was silent for too long, and its lease ended");
  Lose(ended.error());
  return ended;
}

Status OpenFile::CommitLocked(Commit level) {
  const bool durable = level == Commit::kDurable;
  const bool closing = level == Commit::kClosed;
  PCACHE_TRY(SettleEarlierChanges());
  if (!changes_ && !durable && !(closing && awaiting_close_)) return {};
  if (!changes_ && services_.session.read_only()) return {};
  PCACHE_TRY(Flush(level));

  pb::CommitWritesRequest request;
  {
    const std::scoped_lock lock(mutex_);
    *request.mutable_node() = ToWire(ref_);
    request.set_base(node_->inode.content().base().id());
  }
  if (changes_) changes_->AddTo(request);
  request.set_writing_since(writing_since_);
  request.set_durable(durable);
  request.set_closed(closing);
  request.set_urgent(level != Commit::kVisible &&
                     (short_of_copies_ || services_.session.write_through()));
  if (changes_) {
    *request.mutable_caller() = services_.session.Reserve(changes_->lease);
    notes_.Sending(request.caller());
    unsettled_ = std::move(request);
    return SendUnsettled();
  }
  // With nothing to lose, a lease that has ended is no reason to fail.
  const Result<Snapshot> node =
      services_.metadata.Accept(services_.session.Send(rpc::kCommitWrites, request));
  if (Is(node, Code::kStale) && writing_since_ != 0) Lose(node.error());
  if (!node) return std::unexpected(node.error());
  NoteCommitted(*node, request);
  return {};
}

Status OpenFile::Flush(Commit level) {
  pb::FlushBlobsRequest flush = PlanFlush(level);
  bool now_short = false;
  for (int attempt = 1; !flush.ids().empty(); ++attempt) {
    Result<pb::FlushBlobsReply> flushed = services_.worker.Call(rpc::kFlushBlobs, flush);
    if (flushed) {
      now_short = flushed->short_of_copies();
      break;
    }
    const bool refused = Is(flushed, Code::kNoSpace) && services_.session.in_cluster();
    if (!refused && !Is(flushed, Code::kNotCached)) return std::unexpected(flushed.error());
    // Bytes that were committed earlier may have been persisted and evicted since.
    if (level != Commit::kVisible && attempt < kMaxFlushAttempts) {
      PCACHE_TRY(services_.metadata.CatchUp());
      PCACHE_TRY(Revalidate());
      const pb::FlushBlobsRequest failed = std::exchange(flush, PlanFlush(level));
      if (flush.SerializeAsString() != failed.SerializeAsString()) continue;
    }
    const Error lost{refused ? Code::kNoSpace : Code::kIo, flushed.error().message};
    // Otherwise it may be older bytes that are gone. The next periodic commit finds out.
    if (level == Commit::kVisible) Lose(lost);
    return std::unexpected(lost);
  }
  if (now_short || level != Commit::kVisible) short_of_copies_ = now_short;
  if (level == Commit::kVisible) {
    for (const std::string& id : flush.ids()) unclosed_.insert(BlobId::FromBytes(id));
  } else {
    unclosed_.clear();
  }
  return {};
}

// A close vouches for what was committed along the way too, since a holder may have died.
pb::FlushBlobsRequest OpenFile::PlanFlush(Commit level) {
  pb::FlushBlobsRequest flush;
  flush.set_durable(level == Commit::kDurable);
  std::vector<Extent> extents;
  if (changes_) extents = changes_->extents.All();
  const std::scoped_lock lock(mutex_);
  const bool everything = level == Commit::kDurable || short_of_copies_;
  if (level != Commit::kVisible && (everything || !unclosed_.empty())) {
    std::ranges::copy_if(extents_.All(), std::back_inserter(extents), [&](const Extent& extent) {
      return extent.dirty && (everything || unclosed_.contains(extent.blob));
    });
  }
  AddToFlush(flush, services_.session, extents, node_->inode.content());
  return flush;
}

Status OpenFile::SendUnsettled() {
  const Result<Snapshot> node =
      services_.metadata.Accept(services_.session.SendReserved(rpc::kCommitWrites, *unsettled_));
  if (!node && !IsRefusal(node.error().code)) return std::unexpected(node.error());
  const pb::CommitWritesRequest request = *std::exchange(unsettled_, std::nullopt);
  if (!node) {
    services_.session.Free(request.caller(), false);
    Lose(node.error());
    return std::unexpected(node.error());
  }
  // In this order: while the notes have its id, nothing else may take that slot.
  NoteCommitted(*node, request);
  services_.session.Free(request.caller(), true);
  return {};
}

void OpenFile::NoteCommitted(const Snapshot& node, const pb::CommitWritesRequest& request) {
  awaiting_close_ = !request.closed() && (awaiting_close_ || changes_);
  if (request.closed() || request.durable()) writing_since_ = 0;
  {
    const std::scoped_lock lock(mutex_);
    changes_.reset();
    replaced_ = replaced_ && node->attributes.outside_version != 0;
    AdoptLocked(node);
    Rebuild();
    blobs_.RetireWasteful(extents_);
    notes_.End(Standing());
  }
  allowed_size_ = 0;
  blobs_.SealRetired();
}

void OpenFile::Lose(const Error& cause) {
  {
    const std::scoped_lock lock(mutex_);
    LogError("writes to '{}' were lost: {}", ref_.name, cause.message);
    losses_ = {losses_.first + 1, Wrap(cause, "earlier writes were lost").error()};
    changes_.reset();
    Rebuild();
    writing_since_ = 0;
    notes_.End(Standing());
  }
  blobs_.RetireAll();
  if (!unsettled_) return;
  services_.session.Free(unsettled_->caller(), false);
  unsettled_.reset();
  blobs_.AbandonAll();
}

OpenFile::Opening OpenFile::NewOpening() const {
  const std::scoped_lock lock(mutex_);
  if (!services_.session.resuming()) return {losses_.first, services_.session.lease()};
  // The handle is older than this process, and than whatever was lost with the last.
  return {0, locked_under_ != 0 ? locked_under_.load() : services_.session.lease()};
}

Status OpenFile::CheckNoLoss(const Opening& since) const {
  const std::scoped_lock lock(mutex_);
  return losses_.first == since.losses ? Status() : std::unexpected(losses_.second);
}

Status OpenFile::AwaitOriginIfNeeded() {
  const bool short_of_copies = short_of_copies_;
  if (!short_of_copies && !services_.session.write_through()) return {};
  PCACHE_TRY(Revalidate());
  const auto has_its_copies = [&] {
    const std::scoped_lock writing(write_mutex_);
    return !changes_ && Flush(Commit::kDurable) && !short_of_copies_;
  };
  return AwaitSafe(services_.session, ref(), short_of_copies, has_its_copies);
}

}  // namespace pcache::client
