#pragma once

#include <memory>

#include "cluster/view.h"
#include "jobs/upkeep.h"
#include "rpc/dispatcher.h"

// A cluster's standing jobs are scheduled beside the elected master, and run beside the workers.
// `view` must outlive the results.
namespace pcache::jobs {

// For as long as this master leads: hands each link's uploads to workers, collects garbage, copies
// dirty stripes that are short of copies, reports what is lost, and finishes drains. Two may run at
// once for a while, which costs only work.
[[nodiscard]] std::unique_ptr<Upkeep> StartScheduler(cluster::View& view);

// Registers the methods by which the scheduler has worker `home` do uploads.
[[nodiscard]] std::unique_ptr<Upkeep> StartExecutor(cluster::View& view, WorkerId home,
                                                    origin::Resolver origins, uint64_t memory_bytes,
                                                    rpc::Dispatcher& dispatcher);

}  // namespace pcache::jobs
