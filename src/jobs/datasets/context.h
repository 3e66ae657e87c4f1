#pragma once

#include <string>
#include <string_view>

#include "client/client.h"
#include "jobs/tally.h"
#include "origin/origin.h"
#include "proto/job.pb.h"

namespace pcache::jobs {

// What a job on a dataset works with. No other job on that dataset is running, though a runner that
// was paused may not know yet that it has been replaced. The job may have run in part before, and
// must stop soon after Cancelled().
struct DatasetContext {
  client::Client& client;  // With the cluster's own rights, even if a key asked for the job.
  const origin::Resolver& origins;
  const std::string& scratch_directory;  // On a local disk. For nameless files only.
  uint64_t memory_bytes;                 // For buffers.
  const pb::Job& job;                    // Its runner() is the lease that fences it.
  Tally& tally;

  [[nodiscard]] const pb::DatasetTask& task() const { return job.dataset(); }
};

// Adds NAME@vN to the versions that the job reports.
void NoteVersion(Tally& tally, std::string_view name, uint64_t number);
void NoteStoredBytes(Tally& tally, uint64_t bytes);

}  // namespace pcache::jobs
