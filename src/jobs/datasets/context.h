#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "client/client.h"
#include "jobs/tally.h"
#include "origin/origin.h"
#include "proto/dataset.pb.h"
#include "proto/inode.pb.h"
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

// The path of a link is "/" on one node.
[[nodiscard]] Result<pb::Link> FindLink(const DatasetContext& context, LinkId id);
// Fails with kInvalid for a directory above the links.
[[nodiscard]] Result<pb::Link> LinkOf(const DatasetContext& context, const client::Node& node);

// A dataset with its latest version, or nothing if the name is free. Fails with kDenied if the job
// is a key's, and that key does not reach the dataset.
[[nodiscard]] Result<std::optional<pb::DatasetReply>> FindDataset(const DatasetContext& context,
                                                                  std::string_view name);

// Adds NAME@vN to the versions that the job reports.
void NoteVersion(Tally& tally, std::string_view name, uint64_t number);
void NoteStoredBytes(Tally& tally, uint64_t bytes);

}  // namespace pcache::jobs
