#include <algorithm>

#include "base/limits.h"
#include "master/keys.h"
#include "master/ops/ops.h"
#include "master/persist/queue.h"
#include "master/transact.h"
#include "master/trash/bin.h"
#include "rpc/content.h"

namespace pcache::master {
namespace {

Result<pb::Content> Overlaid(pb::Content content, const pb::CommitWritesRequest& request) {
  ExtentMap extents = rpc::ExtentsOf(content);
  uint64_t size = request.has_truncate() ? request.truncate() : content.size();
  extents.Truncate(size);
  for (const pb::Extent& wire : request.extents()) {
    Extent extent = rpc::FromWire(wire);
    if (extent.length > kMaxFileBytes || extent.offset > kMaxFileBytes) {
      return Fail(Code::kTooLarge, "a file may have {} bytes", kMaxFileBytes);
    }
    extent.dirty = true;
    if (extent.blob) {
      extents.Overlay(extent);
      size = std::max(size, extent.end());
    } else {
      extents.Erase(extent.range());
    }
  }
  size = std::max(size, request.min_size());
  if (size > kMaxFileBytes) return Fail(Code::kTooLarge, "a file may have {} bytes", kMaxFileBytes);
  if (std::cmp_greater(extents.count(), std::max(kMaxExtents, content.extents_size()))) {
    return Fail(Code::kTooLarge, "a file may have {} separate pieces", kMaxExtents);
  }
  content.set_size(size);
  content.set_sequence(content.sequence() + 1);
  rpc::SetExtents(content, extents);
  if (std::ranges::all_of(content.extents(), &pb::Extent::dirty)) content.clear_base();
  return content;
}

Timing TimingOf(const pb::CommitWritesRequest& request) {
  if (request.urgent()) return Timing::kUrgent;
  return request.closed() ? Timing::kClosed : Timing::kOpen;
}

Status Apply(Tree& tree, Child& file, const pb::CommitWritesRequest& request) {
  pb::Inode& inode = file.inode;
  if (rpc::HasFoundBase(inode.content()) && inode.content().base().id() != request.base()) {
    if (!request.has_truncate() || request.truncate() != 0) {
      return Fail(Code::kStale, "'{}' was replaced outside while it was open", file.name);
    }
    file.entry.set_version(std::string(kNoSuchVersion));
    if (!inode.names().empty()) tree.PutRow(inode.names(0).parent(), file.name, file.entry);
  }
  if (request.has_truncate() && request.truncate() == 0) PCACHE_TRY(CopyToTrash(tree, inode));
  const int64_t size_before = SizeOf(inode);
  if (!inode.unsynced() && !inode.names().empty()) *inode.mutable_fallback() = inode.content();
  inode.set_unsynced(true);
  *inode.mutable_content() = PCACHE_TRY(Overlaid(inode.content(), request));
  for (const pb::Name& name : inode.names()) {
    tree.Note({.name = name, .bytes = SizeOf(inode) - size_before, .accepted = true});
  }

  pb::Traits& traits = *inode.mutable_traits();
  const bool written = request.mtime_ns() != 0;
  const bool outdated = !traits.label().empty() || (written && traits.has_mtime());
  traits.clear_label();
  if (written) {
    inode.set_mtime_ns(request.mtime_ns());
    inode.set_ctime_ns(std::max(inode.ctime_ns(), request.mtime_ns()));
    traits.clear_mtime();
  }
  return outdated ? Queue(tree).SidecarsOf(inode) : Status();
}

bool HasChanges(const pb::CommitWritesRequest& request) {
  return request.has_truncate() || !request.extents().empty() || request.min_size() > 0;
}

Result<Child> CommitToFile(Tree& tree, const pb::CommitWritesRequest& request) {
  const bool changes = HasChanges(request);
  Child file = PCACHE_TRY(tree.Load(request.node(), Freshness::kAny));
  pb::Inode& inode = file.inode;
  if (!IsFile(inode)) return Fail(Code::kInvalid, "'{}' is not a regular file", file.name);
  if (request.writing_since() != 0 && request.writing_since() < inode.rolled_back_revision()) {
    return Fail(Code::kStale, "every copy of what was written to '{}' is gone", file.name);
  }
  if (changes) PCACHE_TRY(Apply(tree, file, request));
  // Even if another writer's unsynced commit has slipped in: a rollback would undo this
  // fsync.
  const bool now_synced = request.durable() && inode.unsynced();
  const bool first_sync = request.durable() && inode.never_synced();
  if (first_sync) inode.clear_never_synced();
  if (now_synced) {
    inode.clear_unsynced();
    inode.clear_fallback();
  }
  if (changes || now_synced || first_sync) PCACHE_TRY(tree.Save(file));

  Queue queue(tree);
  for (const pb::Name& name : inode.names()) {
    if (!changes) {
      PCACHE_TRY(queue.Hasten(name, TimingOf(request)));
    } else if (auto row =
                   PCACHE_TRY(tree.txn().Get<pb::Entry>(keys::Entry(name.parent(), name.name())))) {
      PCACHE_TRY(queue.Upload(name, *row, inode, TimingOf(request)));
    }
  }
  return file;
}

}  // namespace

Result<pb::NodeReply> CommitWrites(Context& context, const pb::CommitWritesRequest& request) {
  // A close with nothing left to commit only brings the upload forward.
  const Repeat repeat =
      HasChanges(request) || request.durable() ? Repeat::kHarmful : Repeat::kHarmless;
  pb::NodeReply reply = PCACHE_TRY(Mutate(
      context, request.caller(), [&](Tree& tree) { return CommitToFile(tree, request); }, repeat));
  if (request.durable()) PCACHE_TRY(context.store.Sync());
  return reply;
}

}  // namespace pcache::master
