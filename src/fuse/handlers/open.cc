#include <fcntl.h>

#include <cerrno>

#include "base/log.h"
#include "fuse/handlers/handlers.h"

namespace pcache::fuse {
namespace {

// For smaller files, asking the worker for a descriptor costs more than it saves.
constexpr uint64_t kMinBorrowedBytes = kMiB;
// Smaller files are more often read again than read once, and then pages cost nothing.
constexpr uint64_t kMinDirectReadBytes = 32 * kMiB;

bool WritesTo(uint32_t flags) { return (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC) != 0; }

// Direct writes are several times faster, since the kernel copies nothing into pages. Whoever fills
// a file from empty gets them too, unless that would take shared mappings away.
IoMode PlainModeFor(const Features& features, uint32_t flags, bool starts_empty) {
  const uint32_t access = flags & O_ACCMODE;
  const bool direct =
      access == O_WRONLY || (access == O_RDWR && starts_empty && features.map_direct_files);
  return direct ? IoMode::kDirect : IoMode::kCached;
}

// Reading a large file directly saves filling pages with a second copy of what the cache has.
bool MayReadDirectly(const Features& features, const KnownNode& known, uint64_t size) {
  return size >= kMinDirectReadBytes && features.map_direct_files && !known.wants_pages;
}

// Gives the handle the cache file, if that holds exactly the version that it was opened at. Returns
// whether the file is wholly on this node, even if the worker would rather stream it from the disk.
bool TryBorrow(FileHandle& handle, bool may_stream) {
  auto descriptor =
      handle.file->Borrow(may_stream ? client::Lend::kFromMemory : client::Lend::kAlways);
  if (!descriptor) return Is(descriptor, Code::kWouldBlock);
  const Result<client::Attributes> now = handle.file->GetAttributes();
  if (now && now->data_version == handle.opened_version) handle.descriptor = *std::move(descriptor);
  return handle.descriptor != nullptr;
}

// Returns 0 if the handle must be a plain one, in which case it keeps its descriptor.
BackingId TryPassthrough(Session& session, FileHandle& handle, const KnownNode& known) {
  BackingId offered = 0;
  if (handle.descriptor && known.plain_handles == 0 && !session.refusals.AwaitsWriter(handle.ino)) {
    offered = session.backings.Register(*handle.descriptor);
  }
  const BackingId backing =
      session.nodes.OpenPassthrough(handle.node, offered, handle.opened_version);
  if (offered != 0 && backing == offered) {
    session.backings.Keep(handle.node, backing, std::move(handle.descriptor));
  } else if (offered != 0) {
    session.backings.Abandon(offered);
  }
  if (backing != 0) {
    handle.descriptor.reset();
    ++session.passthrough_opens;
  }
  return backing;
}

OpenOut Publish(Session& session, const Request& request, std::shared_ptr<FileHandle> handle,
                BackingId backing) {
  uint32_t flags = 0;
  if (handle->mode == IoMode::kPassthrough) flags |= kOpenPassthrough;
  if (handle->mode == IoMode::kDirect) flags |= FOPEN_DIRECT_IO;
  if (handle->mode != IoMode::kPassthrough && !handle->emptied_cache) flags |= FOPEN_KEEP_CACHE;
  // A reader's close has nothing to do, unless it is to end locks taken through another handle.
  if (!handle->writable && !session.lock_owners.Any(handle->ino)) flags |= FOPEN_NOFLUSH;
  return {.handle = session.AddFile(std::move(handle), request.header().unique),
          .flags = flags,
          .backing = backing};
}

// Counts the handle as a plain one. False if passthrough has taken the node.
bool TryPlain(Session& session, FileHandle& handle, const KnownNode& known, IoMode mode) {
  handle.mode = mode;
  // A direct writer would otherwise have to drop pages with every write.
  handle.emptied_cache =
      (mode == IoMode::kDirect && handle.writable) || known.pages_version != handle.opened_version;
  return session.nodes.OpenPlain(handle.node, handle.emptied_cache);
}

Result<std::shared_ptr<client::File>> OpenFile(Session& session, NodeId id, const KnownNode& known,
                                               bool writable) {
  // Reached through /proc/self/fd, a retired node goes on showing the version it has.
  if (known.retired) {
    if (auto file = session.OpenFileOf(id, writable)) return file;
  }
  const client::Access access = writable ? client::Access::kReadWrite : client::Access::kRead;
  return PCACHE_TRY(session.client.Open(known.ref, access));
}

// `size` was read after `known`.
bool MayMisplaceEnd(Session& session, NodeId id, const KnownNode& known, uint64_t size) {
  if (known.size.Is(size)) return false;
  if (known.size.most() > size) return true;
  // A write through this mount may have come between the two.
  const Result<KnownNode> latest = session.nodes.Get(id);
  return !latest || latest->size.likely_least() < size;
}

// Fails with kStale if the open should be made again, on whatever the path now leads to. A retry
// is the kernel's last attempt, so it makes do with the node that it has.
Result<OpenOut> OpenNode(Session& session, const Request& request, const fuse_open_in& in,
                         bool retry) {
  const NodeId id = request.node();
  const auto stale = [] { return Fail(Code::kStale, "the kernel's node is out of date"); };
  const ChangeLog::Ticket ticket = session.changes.ticket();
  session.imposed_sizes.NoteCaller(id, request.header().pid);
  PCACHE_TRY(session.imposed_sizes.AwaitReply(id));
  if (retry) PCACHE_TRY(session.client.CatchUpAt(PCACHE_TRY(session.nodes.Ref(id))));
  const bool current = retry || PCACHE_TRY(KernelIsCurrent(session, id));
  const KnownNode known = PCACHE_TRY(session.nodes.Get(id));
  const bool needs_fresh_node = WritesTo(in.flags) && known.backing != 0;
  if (needs_fresh_node) session.nodes.Retire(id);
  if (!retry && (!current || needs_fresh_node)) return stale();

  const auto handle = std::make_shared<FileHandle>();
  handle->node = id;
  handle->ino = known.ref.ino;
  handle->writable = WritesTo(in.flags);
  handle->file = PCACHE_TRY(OpenFile(session, id, known, handle->writable));
  const client::Attributes attributes = PCACHE_TRY(handle->file->GetAttributes());
  handle->opened_version = attributes.data_version;
  const bool shows_it = session.nodes.Observe(id, attributes);
  if (!shows_it && !retry) return stale();
  const bool truncates = (in.flags & O_TRUNC) != 0;
  if (shows_it && !truncates && MayMisplaceEnd(session, id, known, attributes.size)) {
    PCACHE_TRY(session.notifier.ShowOthersWrites(id, *handle->file));
  }

  // Pages would show zeros beyond the end, where the kernel may still think that there is more.
  bool reads_directly = known.size.most() > attributes.size && session.features.map_direct_files;
  if (!handle->writable) {
    if (session.borrows && known.backing == 0 && attributes.size >= kMinBorrowedBytes) {
      const bool may_stream = MayReadDirectly(session.features, known, attributes.size);
      reads_directly |= TryBorrow(*handle, may_stream) && may_stream;
    }
    if (const BackingId backing = TryPassthrough(session, *handle, known)) {
      handle->mode = IoMode::kPassthrough;
      return Publish(session, request, handle, backing);
    }
  }
  const IoMode mode =
      reads_directly ? IoMode::kDirect : PlainModeFor(session.features, in.flags, truncates);
  if (!TryPlain(session, *handle, known, mode)) {
    session.nodes.Retire(id);
    return retry ? Fail(Code::kConflict, "passthrough handles hold the node") : stale();
  }
  if (truncates) {
    const bool privileged = (in.open_flags & FUSE_OPEN_KILL_SUIDGID) == 0;
    if (Status truncated = Truncate(session, *handle, 0, privileged); !truncated) {
      session.nodes.Close(id, /*passthrough=*/false);
      return std::unexpected(std::move(truncated).error());
    }
    handle->emptied_cache = false;  // Truncation has accounted for the pages.
  }
  if (session.changes.ReportedSince(ticket, known.ref)) session.notifier.Recheck(id);
  return Publish(session, request, handle, 0);
}

}  // namespace

Result<Reply> Open(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_open_in>());
  const bool retry = session.refusals.IsRetry(request.header());
  const Result<OpenOut> opened = OpenNode(session, request, in, retry);
  const bool gone = !opened && MeansGone(opened.error());
  if (gone && !retry) {
    const Ino to_write = WritesTo(in.flags) ? PCACHE_TRY(session.nodes.Ref(request.node())).ino : 0;
    return Refuse(session, request, to_write);
  }
  session.refusals.Remove(request.header());
  if (gone) return Reply::Errno(ENOENT);
  if (Is(opened, Code::kConflict)) return Reply::Errno(ETXTBSY);
  return Reply::Of(PCACHE_TRY(opened));
}

Result<Reply> Create(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_create_in>());
  const std::string_view name = PCACHE_TRY(request.TakeName());
  const client::NodeRef directory = PCACHE_TRY(session.nodes.Ref(request.node()));
  const ChangeLog::Ticket ticket = session.changes.ticket();
  Result<client::CreatedFile> attempt =
      session.client.CreateFile(directory, name,
                                {.mode = S_IFREG | (in.mode & ALLPERMS),
                                 .uid = request.header().uid,
                                 .gid = request.header().gid});
  // Another client won. The kernel must find that file itself, to check its permissions.
  if (Is(attempt, Code::kExists) && (in.flags & O_EXCL) == 0) return Refuse(session, request);
  client::CreatedFile created = PCACHE_TRY(std::move(attempt));

  const fuse_entry_out entry = Introduce(session, request.node(), created.node, ticket);
  const auto handle = std::make_shared<FileHandle>();
  handle->node = entry.nodeid;
  handle->ino = created.node.ref.ino;
  handle->mode = PlainModeFor(session.features, in.flags, /*starts_empty=*/true);
  handle->writable = true;
  handle->opened_version = created.node.attributes.data_version;
  handle->file = std::move(created.file);
  if (!session.nodes.OpenPlain(entry.nodeid, /*drops_pages=*/false)) {
    // Another client has already filled it and moved it to where a reader found it.
    session.nodes.Forget(entry.nodeid, 1);
    return Refuse(session, request);
  }
  session.refusals.Remove(request.header());
  return Reply::Of(entry, Publish(session, request, handle, 0));
}

Result<Reply> Flush(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_flush_in>());
  const auto handle = PCACHE_TRY(session.files.Get(in.fh));
  NoteUse(session, *handle);
  session.imposed_sizes.NoteCaller(handle->node, request.header().pid);
  handle->written_since_flush = false;
  const Status flushed = handle->writable ? handle->file->Flush() : Status();
  const LockOwner owner{.ino = handle->ino, .id = in.lock_owner};
  if (session.lock_owners.BeginRelease(owner) && !EndLocks(session, owner)) {
    // Probably interrupted, which RELEASE cannot be.
    PCACHE_TRY(session.lock_owners.Add(owner, in.fh));
  }
  PCACHE_TRY(flushed);
  return Reply{};
}

// The program has long gone on, so a failure here can only be logged.
Result<Reply> Release(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_release_in>());
  // Its note lasts until this returns, so a successor that repeats the request finds it too.
  const auto handle = PCACHE_TRY(session.files.Remove(in.fh));
  const std::vector<LockOwner> owners = session.lock_owners.BeginRelease(handle->ino, in.fh);
  NoteUse(session, *handle);
  if (session.nodes.Close(handle->node, handle->mode == IoMode::kPassthrough)) {
    session.notifier.Dismiss(handle->node);
  }
  // A shared mapping can write after the last close.
  const Status flushed = handle->written_since_flush ? handle->file->Flush() : Status();
  if (!flushed) {
    LogError("commit inode {} after its last close: {}", handle->ino, flushed.error().message);
  }
  for (const LockOwner& owner : owners) {
    const Status ended = EndLocks(session, owner);
    if (!ended) LogError("end the locks on inode {}: {}", owner.ino, ended.error().message);
  }
  return Reply{};
}

}  // namespace pcache::fuse
