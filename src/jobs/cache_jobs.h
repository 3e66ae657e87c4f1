#pragma once

#include "client/client.h"
#include "jobs/tally.h"
#include "proto/job.pb.h"

namespace pcache::jobs {

// Does what `job` asks: warm, pin, evict, unpin or refresh. Doing it again is harmless. Trouble
// with a path goes into `tally` and the rest goes on; an error means that the job as a whole
// stopped.
[[nodiscard]] Status Perform(client::Client& client, const pb::Job& job, Tally& tally);

}  // namespace pcache::jobs
