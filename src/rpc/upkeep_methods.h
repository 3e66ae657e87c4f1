#pragma once

#include "proto/upkeep.pb.h"
#include "rpc/channel.h"

// What a master serves to the standing jobs; see proto/upkeep.proto. The numbers are permanent.
namespace pcache::rpc {

inline constexpr Method<pb::ListWorkRequest, pb::ListWorkReply> kListWork{50};
inline constexpr Method<pb::BeginWorkRequest, pb::Work> kBeginWork{51};
inline constexpr Method<pb::FinishWorkRequest, pb::Empty> kFinishWork{52};
inline constexpr Method<pb::Empty, pb::CollectReply> kCollect{53};
inline constexpr Method<pb::JudgeBlobsRequest, pb::JudgeBlobsReply> kJudgeBlobs{54};
inline constexpr Method<pb::ListDirtyFilesRequest, pb::ListDirtyFilesReply> kListDirtyFiles{55};
inline constexpr Method<pb::ReportLossRequest, pb::Empty> kReportLoss{56};

}  // namespace pcache::rpc
