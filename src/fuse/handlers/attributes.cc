#include <sys/stat.h>

#include <cerrno>

#include "base/limits.h"
#include "fuse/handlers/handlers.h"
#include "proto/rules.pb.h"

namespace pcache::fuse {
namespace {

constexpr uint64_t kStatBlockBytes = 512;
constexpr uint32_t kSpaceBlockBytes = 4 * kKiB;
// stdio and Python size their buffers by this, and each write of one is a request.
constexpr uint32_t kPreferredIoBytes = 64 * kKiB;
// There is no limit, but some programs take zero free inodes for a full disk.
constexpr uint64_t kNominalInodes = 1ULL << 40;
// For attributes that came from an open File, which does not say how long they hold.
constexpr Duration kOpenFileValidity = 1s;

Reply TellAttributes(Session& session, NodeId id, const client::Node& node) {
  session.nodes.Tell(id, node.attributes);
  const Timeout timeout(node.valid_for);
  return Reply::Of(fuse_attr_out{.attr_valid = timeout.seconds,
                                 .attr_valid_nsec = timeout.nanoseconds,
                                 .attr = ToKernel(node.ref.ino, node.attributes)});
}

// For a node that the namespace no longer describes: it is retired, or was removed while in use.
Result<Reply> TellLastAttributes(Session& session, NodeId id) {
  const KnownNode known = PCACHE_TRY(session.nodes.Get(id));
  client::Node node{.ref = known.ref, .attributes = known.told};
  if (const auto file = session.OpenFileOf(id, /*writable=*/false)) {
    node.attributes = PCACHE_TRY(file->GetAttributes());
  }
  if (!known.retired) node.attributes.nlink = 0;
  return TellAttributes(session, id, node);
}

Result<Reply> AnswerWith(Session& session, NodeId id, const client::Node& node,
                         ChangeLog::Ticket ticket) {
  if (!session.nodes.Observe(id, node.attributes)) {
    session.notifier.Recheck(id);
    return TellLastAttributes(session, id);
  }
  Reply reply = TellAttributes(session, id, node);
  if (session.changes.ReportedSince(ticket, node.ref)) session.notifier.Recheck(id);
  return reply;
}

// Without group execution, set-group-ID does not confer a privilege.
uint32_t WithoutPrivileges(uint32_t mode) {
  const uint32_t privileges = S_ISUID | ((mode & S_IXGRP) != 0 ? S_ISGID : 0);
  return mode & ~privileges;
}

timespec TimeToSet(bool now, uint64_t seconds, uint32_t nanoseconds) {
  return {.tv_sec = static_cast<time_t>(seconds), .tv_nsec = now ? UTIME_NOW : nanoseconds};
}

client::AttributeChanges ChangesOf(const fuse_setattr_in& in) {
  const auto has = [&](uint32_t bit) { return (in.valid & bit) != 0; };
  client::AttributeChanges changes;
  if (has(FATTR_MODE)) changes.mode = in.mode & ALLPERMS;
  if (has(FATTR_UID)) changes.uid = in.uid;
  if (has(FATTR_GID)) changes.gid = in.gid;
  if (has(FATTR_SIZE)) changes.size = in.size;
  if (has(FATTR_ATIME)) changes.atime = TimeToSet(has(FATTR_ATIME_NOW), in.atime, in.atimensec);
  if (has(FATTR_MTIME)) changes.mtime = TimeToSet(has(FATTR_MTIME_NOW), in.mtime, in.mtimensec);
  return changes;
}

bool DropsPrivileges(const fuse_in_header& header, const fuse_setattr_in& in,
                     const client::Attributes& file) {
  if ((in.valid & FATTR_KILL_SUIDGID) != 0) return true;
  // chown(-1, -1) arrives as a request to change nothing, which the kernel lets anyone make.
  return in.valid == 0 && !S_ISDIR(file.mode) && (header.uid == 0 || header.uid == file.uid);
}

// ftruncate goes through the File, so that it also works on a version that has been replaced.
Result<Reply> TruncateOpenFile(Session& session, const fuse_setattr_in& in) {
  const auto handle = PCACHE_TRY(session.files.Get(in.fh));
  NoteUse(session, *handle);
  PCACHE_TRY(Truncate(session, *handle, in.size, (in.valid & FATTR_KILL_SUIDGID) == 0));
  const client::Node node{.ref = {.ino = handle->ino},
                          .attributes = PCACHE_TRY(handle->file->GetAttributes()),
                          .valid_for = kOpenFileValidity};
  return TellAttributes(session, handle->node, node);
}

}  // namespace

fuse_attr ToKernel(Ino ino, const client::Attributes& attributes) {
  return {.ino = ino,
          .size = attributes.size,
          .blocks = RoundUp(attributes.data_bytes, kStatBlockBytes) / kStatBlockBytes,
          .atime = static_cast<uint64_t>(attributes.atime.tv_sec),
          .mtime = static_cast<uint64_t>(attributes.mtime.tv_sec),
          .ctime = static_cast<uint64_t>(attributes.ctime.tv_sec),
          .atimensec = static_cast<uint32_t>(attributes.atime.tv_nsec),
          .mtimensec = static_cast<uint32_t>(attributes.mtime.tv_nsec),
          .ctimensec = static_cast<uint32_t>(attributes.ctime.tv_nsec),
          .mode = attributes.mode,
          .nlink = attributes.nlink,
          .uid = attributes.uid,
          .gid = attributes.gid,
          .rdev = attributes.rdev,
          .blksize = kPreferredIoBytes};
}

Status DropPrivileges(Session& session, NodeId node, uint32_t mode) {
  if (WithoutPrivileges(mode) == mode) return {};
  const client::NodeRef ref = PCACHE_TRY(session.nodes.Ref(node));
  PCACHE_TRY(session.client.SetAttributes(ref, {.mode = WithoutPrivileges(mode) & ALLPERMS}));
  session.notifier.Recheck(node);
  return {};
}

Result<Reply> GetAttributes(Session& session, Request& request) {
  const KnownNode known = PCACHE_TRY(session.nodes.Get(request.node()));
  if (known.retired) return TellLastAttributes(session, request.node());
  const ChangeLog::Ticket ticket = session.changes.ticket();
  Result<client::Node> node = session.client.GetNode(known.ref);
  if (node) return AnswerWith(session, request.node(), *node, ticket);
  if (!MeansGone(node.error())) return std::unexpected(std::move(node).error());
  // Not ESTALE: this may be the permission check of an open that has no retry left.
  if (!known.entries.empty()) session.notifier.Recheck(request.node());
  return TellLastAttributes(session, request.node());
}

Result<Reply> SetAttributes(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_setattr_in>());
  client::AttributeChanges changes = ChangesOf(in);
  if (changes.size && (in.valid & FATTR_FH) != 0 && !changes.mode) {
    return TruncateOpenFile(session, in);
  }

  const NodeId id = request.node();
  const KnownNode known = PCACHE_TRY(session.nodes.Get(id));
  if (changes.size && (known.backing != 0 || known.retired)) {
    // This node's content is fixed. The kernel repeats the call on a fresh one.
    session.nodes.Retire(id);
    session.notifier.Recheck(id);
    return Reply::Errno(ESTALE);
  }
  if (DropsPrivileges(request.header(), in, known.told)) {
    const uint32_t mode =
        changes.mode.value_or(PCACHE_TRY(session.client.GetNode(known.ref)).attributes.mode);
    if (WithoutPrivileges(mode) != mode) changes.mode = WithoutPrivileges(mode) & ALLPERMS;
  }

  const Edit edit(session, id);
  ImposedSizes::Call call(session.imposed_sizes, id, request.header().pid);
  const ChangeLog::Ticket ticket = session.changes.ticket();
  const client::Node node = PCACHE_TRY(session.client.SetAttributes(known.ref, changes));
  if (changes.size) {
    // Until it returns, a truncation may count as later than any other write.
    session.nodes.NoteTruncated(id, *changes.size);
  } else if (node.is_file()) {
    call.Imposes(node.attributes.size);
  }
  return AnswerWith(session, id, node, ticket);
}

Result<Reply> GetSpace(Session& session, Request& request) {
  client::Space space = PCACHE_TRY(session.client.GetSpace());
  const auto asked = session.client.GetLimits(PCACHE_TRY(session.nodes.Ref(request.node())));
  const pb::Limits limits = Is(asked, Code::kStale) ? pb::Limits() : PCACHE_TRY(asked);
  const auto room = [](uint64_t max, uint64_t used) { return max - std::min(max, used); };
  if (limits.max_bytes() != 0)
    space = {limits.max_bytes(), room(limits.max_bytes(), limits.used_bytes())};
  const uint64_t files = limits.max_files() != 0 ? limits.max_files() : kNominalInodes;
  return Reply::Of(fuse_statfs_out{.st = {.blocks = space.capacity_bytes / kSpaceBlockBytes,
                                          .bfree = space.writable_bytes / kSpaceBlockBytes,
                                          .bavail = space.writable_bytes / kSpaceBlockBytes,
                                          .files = files,
                                          .ffree = room(files, limits.used_files()),
                                          .bsize = kSpaceBlockBytes,
                                          .namelen = kMaxNameBytes,
                                          .frsize = kSpaceBlockBytes}});
}

}  // namespace pcache::fuse
