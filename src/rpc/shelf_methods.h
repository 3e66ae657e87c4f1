#pragma once

#include "proto/inode.pb.h"
#include "proto/shelf.pb.h"
#include "rpc/channel.h"

// What only jobs ask of the master's table of datasets; proto/shelf.proto has the contracts. The
// numbers are permanent.
namespace pcache::rpc {

inline constexpr Method<pb::ForgetDatasetRequest, pb::Empty> kForgetDataset{127};
inline constexpr Method<pb::ChangeHoldsRequest, pb::Empty> kChangeHolds{128};
inline constexpr Method<pb::ListHoldsRequest, pb::ListHoldsReply> kListHolds{129};
inline constexpr Method<pb::FindLinkRequest, pb::Link> kFindLink{130};

}  // namespace pcache::rpc
