#include <algorithm>

#include "master/listing/lister.h"
#include "master/ops/ops.h"
#include "master/persist/moves.h"
#include "master/persist/queue.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

constexpr uint32_t kMaxNodesPerReply = 1000;
constexpr size_t kMaxReplyBytes = kMiB;

Result<bool> IsPersisted(Tree& tree, const pb::Inode& directory, const Child& child) {
  const std::string prefix = PCACHE_TRY(tree.PrefixOf(directory));
  const std::string key = prefix + child.name;
  const std::string& stored = child.entry.key();
  if (!stored.empty() && stored != key && stored != key + '/') return false;
  if (child.folded) return true;
  if (!AreUsual(tree.link(), child.inode.traits()) &&
      PCACHE_TRY(GetPending(tree, SidecarKey(prefix)))) {
    return false;
  }
  return IsSettled(tree, key);
}

Result<pb::Node> DescribeIn(Tree& tree, const pb::Inode& directory, Child child, bool with_state) {
  const bool persisted = with_state && PCACHE_TRY(IsPersisted(tree, directory, child));
  pb::Node node = PCACHE_TRY(tree.Describe(std::move(child)));
  node.set_persisted(persisted);
  return node;
}

// Runs a read, and says in its reply how recent the answer is and how long it holds.
template <typename Reply>
Result<Reply> Answer(Context& context, const std::function<Status(Tree&, Reply&)>& read) {
  return Compute<Reply>(context, [&](Tree& tree) -> Result<Reply> {
    Reply reply;
    PCACHE_TRY(read(tree, reply));
    reply.set_revision(tree.txn().revision());
    reply.set_valid_ns(tree.valid_ns());
    return reply;
  });
}

}  // namespace

Result<pb::NodeReply> Lookup(Context& context, const pb::LookupRequest& request) {
  PCACHE_TRY(CheckName(request.name()));
  return Answer<pb::NodeReply>(context, [&](Tree& tree, pb::NodeReply& reply) -> Status {
    const pb::Inode directory = PCACHE_TRY(tree.LoadDirectory(request.directory()));
    if (auto child = PCACHE_TRY(tree.Find(directory, request.name(), Freshness::kFresh))) {
      *reply.mutable_node() =
          PCACHE_TRY(DescribeIn(tree, directory, std::move(*child), request.with_state()));
    }
    return {};
  });
}

Result<pb::NodeReply> GetNode(Context& context, const pb::NodeRef& ref) {
  return Answer<pb::NodeReply>(context, [&](Tree& tree, pb::NodeReply& reply) -> Status {
    *reply.mutable_node() =
        PCACHE_TRY(tree.Describe(PCACHE_TRY(tree.Load(ref, Freshness::kFresh))));
    return {};
  });
}

Result<pb::ReadDirReply> ReadDir(Context& context, const pb::ReadDirRequest& request) {
  const uint32_t limit = std::clamp<uint32_t>(request.limit(), 1, kMaxNodesPerReply);
  return Answer<pb::ReadDirReply>(context, [&](Tree& tree, pb::ReadDirReply& reply) -> Status {
    const pb::Inode directory = PCACHE_TRY(tree.LoadDirectory(request.directory()));
    size_t bytes = 0;
    return tree.ForEachChild(
        directory, request.after(), Freshness::kFresh, [&](Child& child) -> Result<bool> {
          reply.set_more(std::cmp_equal(reply.nodes_size(), limit) || bytes > kMaxReplyBytes);
          if (reply.more()) return false;
          if (child.inode.has_source()) context.lister->Prefetch(child);
          pb::Node& node = *reply.add_nodes();
          node = PCACHE_TRY(DescribeIn(tree, directory, std::move(child), request.with_state()));
          bytes += node.ByteSizeLong();
          return true;
        });
  });
}

Result<pb::Empty> Refresh(Context& context, const pb::NodeRef& ref) {
  const auto directory =
      PCACHE_TRY(Compute<pb::Inode>(context, [&](Tree& tree) { return tree.LoadDirectory(ref); }));
  if (!directory.has_source()) PCACHE_TRY(TryAttach(context, directory.ino()));
  PCACHE_TRY(context.lister->Refresh(directory.ino()));
  return pb::Empty();
}

}  // namespace pcache::master
