#include <dirent.h>

#include "fuse/handlers/handlers.h"

namespace pcache::fuse {
namespace {

// The body of a READDIR or READDIRPLUS reply.
class DirentWriter {
 public:
  DirentWriter(size_t capacity, bool plus) : capacity_(capacity), plus_(plus) {}

  [[nodiscard]] bool HasRoomFor(std::string_view name) const {
    const size_t header = sizeof(DirentHeader) + (plus_ ? sizeof(fuse_entry_out) : 0);
    return bytes_.size() + RoundUp(header + name.size(), kAlignment) <= capacity_;
  }

  // An `entry` with no node id lists the name without introducing its node.
  void Add(std::string_view name, Ino ino, uint32_t mode, uint64_t next_offset,
           const fuse_entry_out& entry = {}) {
    const DirentHeader header{.ino = ino,
                              .next_offset = next_offset,
                              .name_bytes = static_cast<uint32_t>(name.size()),
                              .type = IFTODT(mode)};
    if (plus_) bytes_ += AsText(BytesOf(entry));
    bytes_.append(AsText(BytesOf(header))).append(name);
    bytes_.resize(RoundUp(bytes_.size(), kAlignment));
  }

  [[nodiscard]] Reply Finish() && { return {.body = std::move(bytes_)}; }

 private:
  static constexpr size_t kAlignment = 8;

  size_t capacity_;
  bool plus_;
  std::string bytes_;
};

// Whether the page may be older than another client's write that an open has shown.
bool MayUndoWrite(Session& session, const DirectoryHandle& handle, const client::Node& node) {
  if (!node.is_file() || !session.changes.ReportedSince(handle.page_ticket, node.ref)) return false;
  const Result<KnownNode> known = session.nodes.Get(session.nodes.Find(node.ref.ino));
  return known && !known->size.Is(node.attributes.size);
}

fuse_entry_out OfferNode(Session& session, NodeId directory, const DirectoryHandle& handle,
                         client::Node node) {
  // A page can sit in its handle for long. The kernel would take what it says over what it has
  // since seen happen, and bring back a removed name or an old size.
  node.valid_for -= Now() - handle.page_fetched;
  if (node.valid_for <= 0s || session.changes.EditedSince(handle.page_ticket, node.ref.ino) ||
      session.nodes.full()) {
    return {};
  }
  if (MayUndoWrite(session, handle, node)) return {};
  const fuse_entry_out entry = Introduce(session, directory, node, handle.page_ticket);
  // An open may have come in between. One that comes later finds the size in doubt.
  if (!MayUndoWrite(session, handle, node)) return entry;
  ForgetNode(session, entry.nodeid, 1);
  return {};
}

}  // namespace

Result<Reply> OpenDirectory(Session& session, Request& request) {
  const bool retry = session.refusals.IsRetry(request.header());
  session.refusals.Remove(request.header());
  if (!retry && !PCACHE_TRY(KernelIsCurrent(session, request.node())))
    return Refuse(session, request);
  return Reply::Of(OpenOut{.handle = session.AddDirectory(request.header().unique)});
}

Result<Reply> ReadDirectory(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_read_in>());
  const bool plus = request.header().opcode == FUSE_READDIRPLUS;
  const auto handle = PCACHE_TRY(session.directories.Get(in.fh));
  const client::NodeRef directory = PCACHE_TRY(session.nodes.Ref(request.node()));

  const std::scoped_lock lock(handle->mutex);
  if (in.offset == 0) handle->stream.Rewind();
  const auto fetch = [&](const std::string& after) {
    const ChangeLog::Ticket ticket = session.changes.ticket();
    auto page = session.client.ReadDirectory(directory, after, /*with_state=*/false);
    if (page) {
      handle->page_ticket = ticket;
      handle->page_fetched = Now();
    }
    return page;
  };
  const DirectoryStream::Run run = PCACHE_TRY(handle->stream.Read(in.offset, fetch));

  DirentWriter writer(in.size, plus);
  const Ino parent = directory.parent != 0 ? directory.parent : directory.ino;
  if (in.offset < 1) writer.Add(".", directory.ino, S_IFDIR, 1);
  if (in.offset < DirectoryStream::kStart) {
    writer.Add("..", parent, S_IFDIR, DirectoryStream::kStart);
  }
  uint64_t offset = run.offset;
  for (const client::Node& node : run.nodes) {
    if (!writer.HasRoomFor(node.ref.name)) break;
    writer.Add(node.ref.name, node.ref.ino, node.attributes.mode, ++offset,
               plus ? OfferNode(session, request.node(), *handle, node) : fuse_entry_out{});
  }
  if (handle->note) {
    handle->stream.Describe(in.offset, run, offset - run.offset, handle->kept);
    handle->note.Write(handle->kept);
  }
  return std::move(writer).Finish();
}

Result<Reply> SyncDirectory(Session& session, Request& request) {
  const client::NodeRef directory = PCACHE_TRY(session.nodes.Ref(request.node()));
  PCACHE_TRY(session.client.SyncDirectory(directory));
  return Reply{};
}

Result<Reply> ReleaseDirectory(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_release_in>());
  PCACHE_TRY(session.directories.Remove(in.fh));
  return Reply{};
}

}  // namespace pcache::fuse
