#pragma once

#include "master/context.h"
#include "proto/upkeep.pb.h"

// What a master does for the standing jobs. proto/upkeep.proto has the contracts.
namespace pcache::master {

[[nodiscard]] Result<pb::ListWorkReply> ListWork(Context& context,
                                                 const pb::ListWorkRequest& request);

// Decides what one queued key needs, and records that intent durably before handing it out.
[[nodiscard]] Result<pb::Work> BeginWork(Context& context, const pb::BeginWorkRequest& request);
[[nodiscard]] Result<pb::Empty> FinishWork(Context& context, const pb::FinishWorkRequest& request);

// Forgets the unlinked files that no lease has open.
[[nodiscard]] Result<pb::CollectReply> Collect(Context& context, const pb::Empty& request);
[[nodiscard]] Result<pb::JudgeBlobsReply> JudgeBlobs(Context& context,
                                                     const pb::JudgeBlobsRequest& request);

[[nodiscard]] Result<pb::ListDirtyFilesReply> ListDirtyFiles(
    Context& context, const pb::ListDirtyFilesRequest& request);
[[nodiscard]] Result<pb::Empty> ReportLoss(Context& context, const pb::ReportLossRequest& request);

// After a restart: restores the files that were emptied and never closed, and gives those that were
// withheld as lost another try, since their disk may be back.
[[nodiscard]] Status RecoverQueue(Context& context);

}  // namespace pcache::master
