#include "jobs/cluster/drain.h"

#include "base/log.h"
#include "cluster/copies.h"
#include "rpc/cluster_methods.h"

namespace pcache::jobs {
namespace {

// Returns whether the worker is no longer needed.
Result<bool> CopyAway(cluster::View& view, cluster::FanOut& fan_out, const cluster::Map& map,
                      const Inventory& inventory, const NeedTest& is_needed, WorkerId worker) {
  std::vector<cluster::DirtyStripe> stripes;
  bool possible = true;
  for (const Inventory::Copy& copy : inventory.copies()) {
    if (copy.worker != worker) continue;
    const BlobId blob = WholeOf(copy.id);
    // A writer that commits more of it counts the copies again.
    const auto copies = std::min<uint32_t>(map.CopiesOf(blob), map.serving_workers());
    if (copies == 0 || (copies < map.CopiesOf(blob) && is_needed(blob))) {
      possible = false;
      continue;
    }
    cluster::ForEachStripeIn(
        {OffsetOfPiece(copy.id), copy.length}, [&](uint32_t index, uint32_t length) {
          stripes.push_back({.blob = blob,
                             .index = index,
                             .length = length,
                             .copies = copies,
                             .likely = inventory.Find(blob, index, length).holders});
        });
  }
  // Also those that seem to have enough, since only a holder's answer says that its copy is synced.
  PCACHE_TRY(cluster::BringToCopies(view, fan_out, stripes, true));
  return possible && std::ranges::none_of(stripes, &cluster::DirtyStripe::short_of_copies);
}

}  // namespace

Result<bool> AdvanceDrains(cluster::View& view, cluster::FanOut& fan_out, const cluster::Map& map,
                           const Inventory& inventory, const NeedTest& is_needed) {
  std::vector<const pb::Worker*> emptied;
  bool finished = true;
  for (const pb::Worker& worker : map.message().workers()) {
    if (worker.drain() != pb::Worker::DRAINING) continue;
    if (inventory.closed().contains(worker.id()) &&
        PCACHE_TRY(CopyAway(view, fan_out, map, inventory, is_needed, worker.id()))) {
      emptied.push_back(&worker);
    } else {
      finished = false;
    }
  }
  if (emptied.empty()) return finished;
  // Meanwhile a holder may have died, or the drain been undone and begun again.
  if (PCACHE_TRY(view.Refresh())->message().version() != map.message().version()) return false;

  for (const pb::Worker* worker : emptied) {
    pb::ChangeWorkerRequest request;
    request.set_id(worker->id());
    request.set_action(pb::ChangeWorkerRequest::MARK_DRAINED);
    request.set_run(worker->run());
    const auto marked = view.master().Call(rpc::kChangeWorker, request);
    if (marked) LogInfo("worker {} is drained", cluster::FormatWorkerId(worker->id()));
    finished &= marked.has_value();
  }
  return finished;
}

}  // namespace pcache::jobs
