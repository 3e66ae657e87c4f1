#include "client/release.h"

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

}  // namespace pcache::client
