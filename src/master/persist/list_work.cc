#include "master/keys.h"
#include "master/persist/moves.h"
#include "master/persist/queue.h"
#include "master/persist/work.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

constexpr int kKeysPerReply = 1000;

// One snapshot, since a rename could carry an upload past a walk that took several.
Result<Revision> OldestUpload(Tree& tree) {
  Revision oldest = tree.txn().revision() + 1;
  PCACHE_TRY(ForEachPending(tree, {}, [&](std::string_view /*key*/, const pb::Pending& pending) {
    // Bytes that were lost must not let their predecessor be deleted.
    const bool awaited = pending.hold() == pb::Pending::NONE || pending.hold() == pb::Pending::LOST;
    if (awaited && !pending.removal()) oldest = std::min(oldest, pending.since());
    return Result<bool>(true);
  }));
  return oldest;
}

bool IsDue(const Tree& tree, const pb::Pending& pending, Revision hurry) {
  // A time further off than any that we set means that the clock has been put back.
  const int64_t horizon_ns = tree.now_ns() + tree.link().upload_delay_ns() + Duration(1min).count();
  const auto reached = [&](int64_t ns) { return ns <= tree.now_ns() || ns > horizon_ns; };
  return reached(pending.retry_ns()) && (reached(pending.due_ns()) || pending.since() <= hurry);
}

bool SeemsToAwaitUploads(std::string_view key, const pb::Pending& pending,
                         Revision uploaded_before) {
  const bool stored = !pending.expected().empty() || IsMarkerKey(key) || IsSidecarKey(key);
  return pending.removal() && stored && !IsPreservedKey(key) && pending.latest() >= uploaded_before;
}

}  // namespace

Result<pb::ListWorkReply> ListWork(Context& context, const pb::ListWorkRequest& request) {
  const bool first = request.after().empty();
  if (first) PCACHE_TRY(ExpandMoves(context));
  return Compute<pb::ListWorkReply>(context, [&](Tree& tree) -> Result<pb::ListWorkReply> {
    pb::ListWorkReply reply;
    reply.set_waiting(PCACHE_TRY(HasMoves(tree)));
    if (reply.waiting()) return reply;
    if (first) reply.set_uploaded_before(PCACHE_TRY(OldestUpload(tree)));
    const Revision uploaded_before = first ? reply.uploaded_before() : request.uploaded_before();
    const auto hurry =
        static_cast<Revision>(PCACHE_TRY(tree.txn().GetNumber(keys::Hurry(tree.link().id()))));
    const auto visit = [&](std::string_view key, const pb::Pending& pending) -> Result<bool> {
      if (pending.hold() != pb::Pending::NONE) return true;
      reply.set_waiting(true);
      if (request.brief() && SeemsToAwaitUploads(key, pending, uploaded_before)) return true;
      if (IsDue(tree, pending, hurry)) {
        reply.add_keys(std::string(key));
        reply.add_blobs(pending.blob());
        reply.add_workers(pending.lease() != 0 ? pending.worker() : 0);
      }
      if (reply.keys_size() == kKeysPerReply) reply.set_next(std::string(key));
      return reply.next().empty();
    };
    PCACHE_TRY(ForEachPending(tree, {}, visit, keys::After(request.after())));
    return reply;
  });
}

}  // namespace pcache::master
