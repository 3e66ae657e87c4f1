#include "jobs/cluster/inventory.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/written_blob.h"
#include "rpc/worker_methods.h"

namespace pcache::jobs {
namespace {

struct WorkerStock {
  std::vector<Inventory::Copy> copies;
  bool disks_work = false;
  bool closed = false;
};

Result<WorkerStock> AskForStock(rpc::Channel& channel, WorkerId worker) {
  WorkerStock stock;
  const pb::WorkerStatus before = PCACHE_TRY(channel.Call(rpc::kWorkerStatus, {}));
  stock.disks_work =
      std::ranges::all_of(before.disks(), [](const auto& disk) { return disk.failure().empty(); });
  stock.closed = true;
  pb::ListDirtyRequest request;
  // What a one-node mount left in its directory sorts before this, and is not the cluster's.
  request.set_after(BlobId{uint64_t{1} << kLeaseRandomBits, 0}.bytes());
  while (true) {
    const pb::ListDirtyReply page = PCACHE_TRY(channel.Call(rpc::kListDirty, request));
    stock.closed &= page.draining();
    if (page.items().empty()) return stock;
    for (const pb::ListDirtyReply::Item& item : page.items()) {
      stock.copies.push_back({BlobId::FromBytes(item.id()), worker, item.length(),
                              item.damaged() || item.set_aside()});
    }
    request.set_after(page.items().rbegin()->id());
  }
}

}  // namespace

Result<Inventory> Inventory::Take(cluster::View& view, cluster::FanOut& fan_out,
                                  const cluster::Map& map) {
  const auto& workers = map.message().workers();
  std::vector<WorkerStock> stocks(workers.size());
  PCACHE_TRY(fan_out.Run(stocks.size(), [&](size_t i) -> Status {
    const pb::Worker& worker = workers[static_cast<int>(i)];
    if (!worker.up() || view.IsSuspect(worker.id())) return {};
    stocks[i] = AskForStock(view.worker(worker.id()), worker.id()).value_or(WorkerStock());
    return Cancelled() ? Fail(Code::kInterrupted, "interrupted") : Status();
  }));

  Inventory inventory;
  auto stock = stocks.begin();
  for (const pb::Worker& worker : workers) {
    const WorkerStock taken = std::move(*stock++);
    if (!taken.disks_work && worker.drain() != pb::Worker::DRAINED) inventory.complete_ = false;
    if (taken.closed) inventory.closed_.insert(worker.id());
    inventory.copies_.insert(inventory.copies_.end(), taken.copies.begin(), taken.copies.end());
  }
  std::ranges::sort(inventory.copies_, {}, &Copy::id);
  return inventory;
}

Inventory::Sighting Inventory::Find(BlobId blob, uint32_t stripe, uint32_t length) const {
  Sighting sighting;
  const BlobId piece = PieceOf(blob, stripe);
  for (const BlobId id : {blob, piece}) {
    const uint64_t needed = OffsetOfPiece(piece) - OffsetOfPiece(id) + length;
    for (const Copy& copy : std::ranges::equal_range(copies_, id, {}, &Copy::id)) {
      if (copy.doubtful) {
        sighting.doubtful = true;
      } else if (copy.length >= needed && std::ranges::count(sighting.holders, copy.worker) == 0) {
        sighting.holders.push_back(copy.worker);
      }
    }
  }
  return sighting;
}

}  // namespace pcache::jobs
