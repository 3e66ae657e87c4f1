#include "client/open_file.h"

#include "base/cancel.h"
#include "client/loan.h"
#include "rpc/content.h"
#include "rpc/grant.h"

// Keeping an open file current, and reading it. open_file_write.cc has the other half.
namespace pcache::client {
namespace {

// Between an upload landing and the master hearing of it, the file's old base is already gone.
constexpr Duration kUploadReportPatience = 20s;
constexpr int kMaxReadAttempts = 100;

}  // namespace

OpenFile::OpenFile(const Services& services, NodeRef ref, Snapshot node)
    : services_(services),
      ino_(ref.ino),
      blobs_(services.session, services.worker),
      notes_(services.session.estate()),
      ref_(std::move(ref)),
      node_(std::move(node)),
      checked_(node_->revision) {
  Rebuild();
}

bool OpenFile::Adopt(const Snapshot& node) {
  const std::scoped_lock lock(mutex_);
  return AdoptLocked(node);
}

bool OpenFile::AdoptLocked(const Snapshot& node) {
  if (replaced_ || node->revision <= node_->revision) return !replaced_;
  const uint64_t outside = node->attributes.outside_version;
  replaced_ =
      outside != 0 && node->inode.content().base().id() != node_->inode.content().base().id();
  if (replaced_) return false;
  node_ = node;
  checked_ = std::max(checked_, node->revision);
  if (!node->inode.names().empty()) ref_ = {ino_, node->parent(), node->inode.names(0).name()};
  Rebuild();
  return true;
}

void OpenFile::Rebuild() {
  extents_ = rpc::ExtentsOf(node_->inode.content());
  size_ = node_->inode.content().size();
  if (!changes_) return;
  size_ = changes_->truncate.value_or(size_);
  extents_.Truncate(size_);
  for (const Extent& extent : changes_->extents.All()) {
    if (extent.blob) {
      extents_.Overlay(extent);
    } else {
      extents_.Erase(extent.range());
    }
  }
  size_ = std::max(size_, changes_->min_size);
}

Status OpenFile::Revalidate() {
  NodeRef asked;
  {
    const std::scoped_lock lock(mutex_);
    if (replaced_ || services_.metadata.cache().IsCurrent(ino_, ref_.parent, checked_)) return {};
    asked = ref_;
  }
  const Revision applied = services_.metadata.applied();
  const Result<Snapshot> node = services_.metadata.Get(asked);
  // Deleted outside, it stays readable for as long as the cache has it.
  if (!node && !Is(node, Code::kStale)) return std::unexpected(node.error());
  const std::scoped_lock lock(mutex_);
  if (node) AdoptLocked(*node);
  checked_ = std::max(checked_, applied);
  return {};
}

Status OpenFile::RenewGrants() {
  {
    const std::scoped_lock lock(mutex_);
    const pb::Content& content = node_->inode.content();
    const bool granted = !content.base().grant().empty() || !content.granted().empty();
    // Its expiry is at most a quarter of a grant's lifetime after it was read.
    if (!granted || replaced_ || Now() < node_->expires + (rpc::kGrantLifetime / 4)) return {};
  }
  const Result<Snapshot> node = services_.metadata.Get(ref());
  if (node) Adopt(*node);
  return node || Is(node, Code::kStale) ? Status() : std::unexpected(node.error());
}

Attributes OpenFile::attributes() const {
  const std::scoped_lock lock(mutex_);
  Attributes attributes = node_->attributes;
  if (!changes_) return attributes;
  attributes.size = size_;
  attributes.data_bytes = extents_.bytes();
  attributes.data_version =
      rpc::DataVersion(extents_.fingerprint() + node_->inode.content().fingerprint_shift(), size_);
  if (changes_->mtime_ns != 0) {
    attributes.mtime = ToTimespec(changes_->mtime_ns);
    attributes.ctime = ToTimespec(std::max(changes_->mtime_ns, node_->inode.ctime_ns()));
  }
  return attributes;
}

NodeRef OpenFile::ref() const {
  const std::scoped_lock lock(mutex_);
  return ref_;
}

Result<size_t> OpenFile::Read(Reader& reader, uint64_t offset, ByteBuffer out) {
  for (int attempt = 1;; ++attempt) {
    PCACHE_TRY(Revalidate());
    std::unique_lock lock(mutex_);
    if (offset >= size_ || out.empty()) return 0;
    const bool small = size_ <= Neighbours::kSmallFileBytes;
    const ByteRange range{offset, std::min<uint64_t>(out.size(), size_ - offset)};
    const Reader::Plan plan = reader.Prepare({extents_, node_->inode.content(), size_}, range);
    lock.unlock();

    const Result<bool> missed = reader.Read(plan, out.first(range.length));
    if (missed) {
      if (*missed && plan.first) services_.readings.NoteMiss(ref());
      if (*missed && plan.first && small) services_.neighbours.NoteMiss(ref());
      return range.length;
    }
    const Code code = missed.error().code;
    const bool may_have_moved =
        code == Code::kStale || code == Code::kNotCached || code == Code::kUnreachable;
    if (!may_have_moved || attempt == kMaxReadAttempts || !PCACHE_TRY(AwaitNewSource(plan, code))) {
      Error error = missed.error();
      if (code == Code::kNotCached) error.code = Code::kIo;
      return Wrap(std::move(error), fmt::format("read '{}' at {}", ref().name, offset));
    }
  }
}

// Says whether the bytes that a read failed to find are now somewhere else.
Result<bool> OpenFile::AwaitNewSource(const Reader::Plan& failed, Code cause) {
  const Instant deadline = Now() + kUploadReportPatience;
  for (bool uploading = true;;) {
    PCACHE_TRY(services_.metadata.CatchUp());
    PCACHE_TRY(Revalidate());
    {
      const std::scoped_lock lock(mutex_);
      const pb::Blob& base = node_->inode.content().base();
      if (base.key() != failed.base.key() || base.version() != failed.base.version() ||
          extents_.Slice(failed.range) != failed.extents) {
        return true;
      }
      if (replaced_ || cause != Code::kStale) return false;
    }
    if (!uploading || Now() > deadline) break;
    pb::BacklogRequest request;
    *request.mutable_node() = ToWire(ref());
    request.set_bytes_only(true);
    const auto backlog = services_.session.master().Call(rpc::kBacklog, request);
    uploading = backlog && backlog->operations() > 0;
    if (uploading) PCACHE_TRY(SleepFor(20ms));
  }
  // It was changed outside. This file cannot follow, but the next open should.
  std::ignore = services_.metadata.Relist({.ino = ref().parent});
  return false;
}

uint64_t OpenFile::Seek(uint64_t offset, bool data) const {
  const std::scoped_lock lock(mutex_);
  if (offset >= size_) return size_;
  for (const Extent& extent : extents_.Slice({offset, size_ - offset})) {
    if (data) return extent.offset;
    if (extent.offset > offset) break;
    offset = extent.end();
  }
  return data ? size_ : offset;
}

Result<std::unique_ptr<Descriptor>> OpenFile::Borrow(Lend lend) {
  PCACHE_TRY(Revalidate());
  std::vector<BlobId> candidates;
  Snapshot node;
  pb::BorrowBlobRequest request;
  request.set_from_memory(lend == Lend::kFromMemory);
  {
    const std::scoped_lock lock(mutex_);
    const pb::Content& content = node_->inode.content();
    if (writers_ == 0 && !changes_ && size_ > 0 && extents_.bytes() == size_) {
      const std::vector<Extent> all = extents_.All();
      const Extent whole{.blob = all.front().blob};
      if (std::ranges::all_of(all,
                              [&](const Extent& extent) { return extent.InLineWith(whole); })) {
        candidates.push_back(whole.blob);
      }
      const BlobId base = BlobId::FromBytes(content.base().id());
      if (base != whole.blob && std::ranges::none_of(all, &Extent::dirty))
        candidates.push_back(base);
    }
    request.set_size(size_);
    node = node_;
  }
  for (const BlobId blob : candidates) {
    request.set_id(blob.bytes());
    request.set_grant(std::string(rpc::GrantIn(node->inode.content(), blob)));
    auto descriptor = BorrowBlob(services_.worker, request);
    if (descriptor || Is(descriptor, Code::kWouldBlock)) return descriptor;
  }
  return Fail(Code::kNotCached, "it is not one whole file on this node");
}

}  // namespace pcache::client
