#include "client/release.h"

#include "rpc/holding_methods.h"
#include "rpc/upkeep_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::client {

Result<StillDirty> ReleasePersistedBlobs(rpc::Channel& master, rpc::Channel& worker) {
  StillDirty left;
  pb::ListDirtyRequest list;
  list.set_limit(4096);
  while (true) {
    // The worker is asked first: a blob that was sealed by then has had all of its commits.
    const pb::ListDirtyReply dirty = PCACHE_TRY(worker.Call(rpc::kListDirty, list));
    if (dirty.items().empty()) return left;
    pb::JudgeBlobsRequest judge;
    for (const auto& item : dirty.items()) {
      auto& judged = *judge.add_items();
      judged.set_id(item.id());
      judged.set_lease(item.lease());
      left.damaged += item.damaged() ? 1 : 0;
    }
    pb::ReleaseBlobsRequest release;
    *release.mutable_clean() = PCACHE_TRY(master.Call(rpc::kJudgeBlobs, judge)).released();
    if (!release.clean().empty()) PCACHE_TRY(worker.Call(rpc::kReleaseBlobs, release));
    left.blobs += dirty.items_size() - release.clean_size();
    list.set_after(dirty.items().rbegin()->id());
  }
}

Status ReleasePersistedNow(Session& session, rpc::Channel& worker) {
  if (!session.in_cluster()) {
    PCACHE_TRY(ReleasePersistedBlobs(session.master(), worker));
    return {};
  }
  pb::LeaseClaim claim;
  claim.set_lease(session.lease());
  claim.set_grant(session.grant());
  PCACHE_TRY(worker.Call(rpc::kReleasePersisted, claim));
  return {};
}

}  // namespace pcache::client
