#include <cerrno>
#include <cstdio>

#include "fuse/handlers/handlers.h"

namespace pcache::fuse {
namespace {

Result<Reply> MakeEntry(Session& session, const Request& request, std::string_view name,
                        client::NewNode node) {
  node.uid = request.header().uid;
  node.gid = request.header().gid;
  const client::NodeRef directory = PCACHE_TRY(session.nodes.Ref(request.node()));
  const ChangeLog::Ticket ticket = session.changes.ticket();
  const client::Node made = PCACHE_TRY(session.client.Create(directory, name, node));
  return Reply::Of(Introduce(session, request.node(), made, ticket));
}

// Looks a name up and, if it is a regular file, opens it as `held`.
Result<client::Node> LookupAndHold(client::Client& client, const client::NodeRef& directory,
                                   std::string_view name, std::unique_ptr<client::File>& held) {
  constexpr int kMaxAttempts = 16;
  for (int attempt = 1;; ++attempt) {
    client::Node node = PCACHE_TRY(client.Lookup(directory, name));
    if (!node.is_file()) return node;
    Result<std::unique_ptr<client::File>> file = client.Open(node.ref, client::Access::kRead);
    if (file) {
      held = *std::move(file);
      return node;
    }
    if (!MeansGone(file.error()) || attempt == kMaxAttempts) return node;
    PCACHE_TRY(client.CatchUpAt(directory));
  }
}

Result<Entry> TakeEntry(Request& request, NodeId directory) {
  return Entry{.directory = directory, .name = std::string(PCACHE_TRY(request.TakeName()))};
}

}  // namespace

fuse_entry_out Introduce(Session& session, NodeId directory, const client::Node& node,
                         ChangeLog::Ticket ticket) {
  const auto [id, retired] =
      session.nodes.Enter({.directory = directory, .name = node.ref.name}, node);
  session.notifier.Recheck(retired);
  if (session.changes.ReportedSince(ticket, node.ref) ||
      session.changes.EditedSince(ticket, node.ref.ino)) {
    session.notifier.Recheck(id);
  }
  session.notifier.TrimIfCrowded();

  const Timeout timeout(node.valid_for);
  return {.nodeid = id,
          .entry_valid = timeout.seconds,
          .attr_valid = timeout.seconds,
          .entry_valid_nsec = timeout.nanoseconds,
          .attr_valid_nsec = timeout.nanoseconds,
          .attr = ToKernel(node.ref.ino, node.attributes)};
}

void ForgetNode(Session& session, NodeId node, uint64_t lookups) {
  if (session.nodes.Forget(node, lookups)) session.backings.Forget(node);
}

// A missing name is an error, never a cached negative entry: another client may create it.
Result<Reply> Lookup(Session& session, Request& request) {
  const Entry entry = PCACHE_TRY(TakeEntry(request, request.node()));
  const client::NodeRef directory = PCACHE_TRY(session.nodes.Ref(entry.directory));
  const NodeId known = session.nodes.Find(entry);
  const ChangeLog::Ticket ticket = session.changes.ticket();
  const bool retrying = session.refusals.Follows(request.header(), entry.name);
  std::unique_ptr<client::File> held;
  Result<client::Node> node = retrying ? LookupAndHold(session.client, directory, entry.name, held)
                                       : session.client.Lookup(directory, entry.name);
  if (!node) {
    if (MeansGone(node.error())) session.nodes.Detach(entry, known);
    if (retrying) session.refusals.NoteLookup(request.header(), entry.name, 0, nullptr);
    return std::unexpected(std::move(node).error());
  }
  const fuse_entry_out out = Introduce(session, entry.directory, *node, ticket);
  if (retrying)
    session.refusals.NoteLookup(request.header(), entry.name, out.nodeid, std::move(held));
  return Reply::Of(out);
}

Result<Reply> Forget(Session& session, Request& request) {
  if (const auto in = request.Take<fuse_forget_in>()) {
    ForgetNode(session, request.node(), in->nlookup);
  }
  return Reply{.body = Reply::None()};
}

Result<Reply> BatchForget(Session& session, Request& request) {
  if (request.Take<fuse_batch_forget_in>()) {
    while (const auto one = request.Take<fuse_forget_one>()) {
      ForgetNode(session, one->nodeid, one->nlookup);
    }
  }
  return Reply{.body = Reply::None()};
}

Result<Reply> MakeNode(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_mknod_in>());
  const std::string_view name = PCACHE_TRY(request.TakeName());
  return MakeEntry(session, request, name, {.mode = in.mode, .rdev = in.rdev});
}

Result<Reply> MakeDirectory(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_mkdir_in>());
  const std::string_view name = PCACHE_TRY(request.TakeName());
  return MakeEntry(session, request, name, {.mode = S_IFDIR | (in.mode & ALLPERMS)});
}

Result<Reply> MakeSymlink(Session& session, Request& request) {
  const std::string_view name = PCACHE_TRY(request.TakeName());
  const std::string_view target = PCACHE_TRY(request.TakeString());
  return MakeEntry(session, request, name,
                   {.mode = S_IFLNK | ACCESSPERMS, .link_target = std::string(target)});
}

Result<Reply> ReadSymlink(Session& session, Request& request) {
  const client::NodeRef node = PCACHE_TRY(session.nodes.Ref(request.node()));
  std::string target = PCACHE_TRY(session.client.ReadLink(node));
  return Reply{.body = std::move(target)};
}

Result<Reply> HardLink(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_link_in>());
  const std::string_view name = PCACHE_TRY(request.TakeName());
  const client::NodeRef node = PCACHE_TRY(session.nodes.Ref(in.oldnodeid));
  const client::NodeRef directory = PCACHE_TRY(session.nodes.Ref(request.node()));
  const Edit edit(session, in.oldnodeid);
  ImposedSizes::Call call(session.imposed_sizes, in.oldnodeid, request.header().pid);
  const ChangeLog::Ticket ticket = session.changes.ticket();
  const client::Node linked = PCACHE_TRY(session.client.HardLink(node, directory, name));
  call.Imposes(linked.attributes.size);
  return Reply::Of(Introduce(session, request.node(), linked, ticket));
}

Result<Reply> Remove(Session& session, Request& request) {
  const Entry entry = PCACHE_TRY(TakeEntry(request, request.node()));
  const client::NodeRef directory = PCACHE_TRY(session.nodes.Ref(entry.directory));
  const NodeId removed = session.nodes.Find(entry);
  const Edit edit(session, removed);
  PCACHE_TRY(request.header().opcode == FUSE_RMDIR
                 ? session.client.RemoveDirectory(directory, entry.name)
                 : session.client.Unlink(directory, entry.name));
  session.nodes.Detach(entry, removed);
  session.nodes.ExpireTimes(removed);
  return Reply{};
}

Result<Reply> Rename(Session& session, Request& request) {
  fuse_rename2_in in{};
  if (request.header().opcode == FUSE_RENAME2) {
    in = PCACHE_TRY(request.Take<fuse_rename2_in>());
  } else {
    in.newdir = PCACHE_TRY(request.Take<fuse_rename_in>()).newdir;
  }
  if (in.flags != 0 && in.flags != RENAME_NOREPLACE) return Reply::Errno(EINVAL);
  const Entry from = PCACHE_TRY(TakeEntry(request, request.node()));
  const Entry to = PCACHE_TRY(TakeEntry(request, in.newdir));
  const client::NodeRef from_directory = PCACHE_TRY(session.nodes.Ref(from.directory));
  const client::NodeRef to_directory = PCACHE_TRY(session.nodes.Ref(to.directory));

  const NodeId moved = session.nodes.Find(from);
  const NodeId replaced = session.nodes.Find(to);
  const Edit moving(session, moved);
  const Edit replacing(session, replaced);
  PCACHE_TRY(session.client.Rename(from_directory, from.name, to_directory, to.name,
                                   in.flags == RENAME_NOREPLACE));
  session.nodes.Move(from, to);
  session.nodes.ExpireTimes(moved);
  session.nodes.ExpireTimes(replaced);
  // The kernel moves the node it had under the old name, which may have just been replaced.
  session.notifier.Recheck(moved);
  return Reply{};
}

}  // namespace pcache::fuse
