#include "jobs/upkeep/audit.h"

#include "rpc/upkeep_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::jobs {
namespace {

// After damage, a blob that is merely missing may have been persisted and evicted since it was
// listed.
Result<bool> IsIntact(rpc::Channel& worker, const pb::Content& content, Audit occasion) {
  pb::StatBlobsRequest request;
  for (const pb::Extent& extent : content.extents()) {
    if (!extent.dirty()) continue;
    auto& range = *request.add_ranges();
    range.set_id(extent.blob());
    range.set_offset(extent.blob_offset());
    range.set_length(extent.length());
  }
  if (request.ranges().empty()) return true;
  const pb::StatBlobsReply reply = PCACHE_TRY(worker.Call(rpc::kStatBlobs, request));
  for (int i = 0; i < reply.states_size(); ++i) {
    const bool missing = reply.states(i).cached_bytes() < request.ranges(i).length();
    if (occasion == Audit::kAfterRestart ? missing : reply.states(i).damaged()) return false;
  }
  return true;
}

}  // namespace

Status AuditDirtyFiles(client::LinkClient& client, Audit occasion) {
  const bool restarted = occasion == Audit::kAfterRestart;
  // A disk that failed to open may come back, and its bytes with it.
  bool all_disks_work = true;
  const pb::WorkerStatus status = PCACHE_TRY(client.worker().Call(rpc::kWorkerStatus, {}));
  for (const auto& disk : status.disks()) all_disks_work &= disk.failure().empty();

  pb::ListDirtyFilesRequest request;
  do {
    const auto listed = PCACHE_TRY(client.master().Call(rpc::kListDirtyFiles, request));
    for (const pb::Inode& file : listed.files()) {
      if (PCACHE_TRY(IsIntact(client.worker(), file.content(), occasion))) continue;
      pb::ReportLossRequest loss;
      loss.set_ino(file.ino());
      loss.set_sequence(file.content().sequence());
      loss.set_may_roll_back(restarted && all_disks_work);
      loss.set_fallback_intact(PCACHE_TRY(IsIntact(client.worker(), file.fallback(), occasion)));
      PCACHE_TRY(client.master().Call(rpc::kReportLoss, loss));
    }
    request.set_after(listed.next());
  } while (!request.after().empty());
  return client.CatchUp();
}

}  // namespace pcache::jobs
