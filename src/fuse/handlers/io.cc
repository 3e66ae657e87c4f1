#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "fuse/handlers/handlers.h"

namespace pcache::fuse {
namespace {

// Direct reads that average less than this are slower than reads through the page cache.
constexpr uint64_t kSmallReadBytes = 32 * kKiB;
constexpr uint64_t kReadsToJudgeBy = 64;

struct DataChange {
  uint64_t size = 0;  // What the kernel will make the file's size, at least or exactly.
  bool truncates = false;
  bool privileged = true;  // Whether the caller may leave set-user-ID in place.
};

// Runs `change`, which is given the attributes before it. The kernel does the same to its pages, so
// they are as current afterwards as they were before.
template <typename Change>
Status ChangeData(Session& session, FileHandle& handle, const DataChange& what, Change change) {
  if (!handle.writable) return Fail(Code::kInvalid, "the handle is not open for writing");
  const Edit edit(session, handle.node);
  const client::Attributes before = PCACHE_TRY(handle.file->GetAttributes());
  if (!what.privileged) PCACHE_TRY(DropPrivileges(session, handle.node, before.mode));
  PCACHE_TRY(change(before));
  handle.written_since_flush = true;
  session.imposed_sizes.NoteDataEdit(handle.node);
  if (what.truncates) session.nodes.NoteTruncated(handle.node, what.size);
  const client::Attributes after = PCACHE_TRY(handle.file->GetAttributes());
  session.nodes.NoteDataEdit(handle.node, {.version_before = before.data_version,
                                           .version_after = after.data_version,
                                           .size = what.size,
                                           .truncates = what.truncates});
  return {};
}

// A handle's mode is fixed, so what this learns is for the file's next open.
void NoteRead(Session& session, FileHandle& handle, const fuse_read_in& in) {
  // Only reads that go round the page cache name their owner.
  const bool fills_pages = (in.read_flags & FUSE_READ_LOCKOWNER) == 0;
  if (fills_pages) session.nodes.NotePagesCached(handle.node);
  if (handle.mode != IoMode::kDirect) return;
  const uint64_t reads = ++handle.direct_reads;
  const uint64_t bytes = handle.direct_read_bytes += in.size;
  // The kernel empties the page cache each time a direct handle is mapped.
  if (fills_pages || (reads >= kReadsToJudgeBy && bytes / reads < kSmallReadBytes)) {
    session.nodes.NotePagesWanted(handle.node);
  }
}

// The kernel puts an append at the end that it knows of, which another client may have moved.
bool IsAtKernelsEnd(const fuse_write_in& in, const SizeBounds& size) {
  if ((in.flags & O_DIRECT) == 0) return size.Allows(in.offset);
  // The parts of such a write arrive in any order, and one that is late must stay in place.
  return in.offset == size.likely_least() || in.offset == size.most();
}

Result<std::shared_ptr<FileHandle>> UseHandle(Session& session, HandleId id) {
  auto handle = PCACHE_TRY(session.files.Get(id));
  NoteUse(session, *handle);
  return handle;
}

}  // namespace

// Said any earlier, this would let a second open keep pages that the first has yet to drop.
void NoteUse(Session& session, FileHandle& handle) {
  if (handle.emptied_cache.exchange(false)) {
    session.nodes.NotePagesDropped(handle.node, handle.opened_version);
  }
}

Result<Reply> Read(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_read_in>());
  if (in.size > request.scratch().size()) return Fail(Code::kInvalid, "the read is too large");
  const auto handle = PCACHE_TRY(UseHandle(session, in.fh));
  NoteRead(session, *handle, in);

  if (handle->descriptor) {
    const client::Attributes now = PCACHE_TRY(handle->file->GetAttributes());
    if (now.data_version == handle->opened_version) {
      const uint64_t length = std::min<uint64_t>(in.size, now.size - std::min(in.offset, now.size));
      if (length < in.size) session.nodes.NoteShortRead(handle->node, in.offset + length);
      return Reply{.body = FileSlice{.fd = handle->descriptor->fd(),
                                     .range = {.offset = in.offset, .length = length}}};
    }
  }
  const ByteBuffer buffer = request.scratch().first(in.size);
  const size_t count = PCACHE_TRY(handle->file->Read(in.offset, buffer));
  if (count < in.size) session.nodes.NoteShortRead(handle->node, in.offset + count);
  return Reply{.body = ByteView(buffer.first(count))};
}

Result<Reply> Write(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_write_in>());
  const ByteView bytes = PCACHE_TRY(request.TakeBytes(in.size));
  const auto handle = PCACHE_TRY(UseHandle(session, in.fh));
  const bool from_mapping = (in.write_flags & FUSE_WRITE_CACHE) != 0;
  const bool direct = handle->mode == IoMode::kDirect && !from_mapping;
  if (!direct) session.nodes.NotePagesCached(handle->node);
  // Newer kernels do this themselves. A mapping's dirty page would later overwrite these bytes.
  if (direct && !session.features.map_direct_files && session.nodes.HasPages(handle->node)) {
    PCACHE_TRY(session.notifier.DropPages(handle->node, {.offset = in.offset, .length = in.size}));
  }
  const bool appends = (in.flags & O_APPEND) != 0 && !from_mapping &&
                       IsAtKernelsEnd(in, PCACHE_TRY(session.nodes.Get(handle->node)).size);

  uint64_t offset = in.offset;
  const DataChange what{.size = in.offset + in.size,
                        .privileged = (in.write_flags & FUSE_WRITE_KILL_SUIDGID) == 0};
  PCACHE_TRY(ChangeData(session, *handle, what, [&](const client::Attributes& before) {
    if (appends) offset = before.size;
    // An earlier daemon may have stored these bytes already, and they must not be added again.
    if (Progress* progress = request.progress()) {
      if (progress->appended_at == 0) progress->appended_at = offset + 1;
      offset = progress->appended_at - 1;
    }
    return handle->file->Write(offset, bytes);
  }));

  if (offset != in.offset) {
    session.nodes.NotePagesDropped(handle->node, kNoPagesVersion);
    session.notifier.Recheck(handle->node);
  }
  // A reader's pages lack these bytes: once the size grows, its last page would show zeros.
  if (direct && in.size > 0 && session.nodes.HasPages(handle->node)) {
    const ByteRange written{.offset = offset, .length = in.size};
    const Status dropped =
        session.notifier.DropPages(handle->node, offset == in.offset ? written : kAllPages);
    // The bytes are written: failing now would have an append repeated.
    if (!dropped) session.nodes.NotePagesDropped(handle->node, kNoPagesVersion);
  }
  return Reply::Of(fuse_write_out{.size = in.size});
}

Status Truncate(Session& session, FileHandle& handle, uint64_t size, bool privileged) {
  return ChangeData(session, handle, {.size = size, .truncates = true, .privileged = privileged},
                    [&](const client::Attributes&) { return handle.file->Truncate(size); });
}

Result<Reply> Sync(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_fsync_in>());
  const auto handle = PCACHE_TRY(UseHandle(session, in.fh));
  PCACHE_TRY(handle->file->Sync());
  return Reply{};
}

Result<Reply> Allocate(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_fallocate_in>());
  constexpr uint32_t kZeroing = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE;
  if ((in.mode & ~(kZeroing | FALLOC_FL_KEEP_SIZE)) != 0) return Reply::Errno(EOPNOTSUPP);
  const auto handle = PCACHE_TRY(UseHandle(session, in.fh));
  const ByteRange range{.offset = in.offset, .length = in.length};
  const bool grows = (in.mode & FALLOC_FL_KEEP_SIZE) == 0;

  const DataChange what{.size = grows ? range.end() : 0, .privileged = request.header().uid == 0};
  PCACHE_TRY(ChangeData(session, *handle, what, [&](const client::Attributes&) -> Status {
    if (grows) PCACHE_TRY(handle->file->Extend(range.end()));
    return (in.mode & kZeroing) != 0 ? handle->file->PunchHole(range) : Status();
  }));
  return Reply{};
}

// The kernel answers every other kind of seek itself.
Result<Reply> Seek(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_lseek_in>());
  if (in.whence != SEEK_DATA && in.whence != SEEK_HOLE) return Reply::Errno(EINVAL);
  const bool data = in.whence == SEEK_DATA;
  const auto handle = PCACHE_TRY(UseHandle(session, in.fh));

  uint64_t size = 0;
  uint64_t found = 0;
  if (handle->mode == IoMode::kPassthrough) {
    // The File may have moved on from the snapshot. Calling it all data is always allowed.
    size = PCACHE_TRY(session.nodes.Get(handle->node)).told.size;
    found = data ? in.offset : size;
  } else {
    size = PCACHE_TRY(handle->file->GetAttributes()).size;
    if (in.offset < size) found = PCACHE_TRY(handle->file->Seek(in.offset, data));
  }
  if (in.offset >= size || (data && found >= size)) return Reply::Errno(ENXIO);
  return Reply::Of(fuse_lseek_out{.offset = found});
}

}  // namespace pcache::fuse
