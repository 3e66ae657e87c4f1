#include <algorithm>
#include <cerrno>

#include "base/limits.h"
#include "fuse/handlers/handlers.h"

// The kernel caches names for long, and the notifier corrects it only shortly after a change. An
// open must not lag at all, so it checks what the kernel relied on to get here.
namespace pcache::fuse {
namespace {

// When the client cannot tell, the kernel gets the benefit of the doubt: what is cached stays
// readable while the origin is down.
bool EntryHolds(Session& session, const client::NodeRef& directory, const std::string& name,
                const KnownNode& node) {
  const Result<client::Node> found = session.client.Lookup(directory, name);
  if (!found) return !MeansGone(found.error());
  if (found->ref.ino != node.ref.ino) return false;
  // A directory's times change too often to matter, and a file that this mount is changing is ahead
  // of what was told.
  if (found->is_directory()) return !node.Misleads(found->attributes);
  return node.edits_running > 0 || !node.Differs(found->attributes);
}

bool PathHolds(Session& session, const Entry& last, const KnownNode& target) {
  Entry entry = last;
  KnownNode node = target;
  // Stale entries can form a cycle.
  for (size_t depth = 0; depth <= kMaxDepth; ++depth) {
    Result<KnownNode> directory = session.nodes.Get(entry.directory);
    if (!directory || !EntryHolds(session, directory->ref, entry.name, node)) return false;
    if (entry.directory == kRootNode) return true;
    if (directory->entries.empty()) return false;
    node = *std::move(directory);
    entry = node.entries.front();
  }
  return false;
}

}  // namespace

Result<bool> KernelIsCurrent(Session& session, NodeId node) {
  // Taken first, because catching up lets the notifier correct the table.
  const KnownNode known = PCACHE_TRY(session.nodes.Get(node));
  PCACHE_TRY(session.client.CatchUpAt(known.ref));
  if (node == kRootNode) return true;
  if (known.retired || known.entries.empty()) return false;
  // The request does not say which of a file's hard links was used.
  return std::ranges::all_of(known.entries,
                             [&](const Entry& entry) { return PathHolds(session, entry, known); });
}

Reply Refuse(Session& session, const Request& request, Ino to_write) {
  session.refusals.Add(request.header(), to_write);
  session.notifier.Recheck(request.node());
  return Reply::Errno(ESTALE);
}

}  // namespace pcache::fuse
