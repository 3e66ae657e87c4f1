#pragma once

#include "proto/holding.pb.h"
#include "proto/worker.pb.h"
#include "rpc/channel.h"

// What workers serve to keep a cluster's dirty data; see proto/holding.proto. The numbers are
// permanent.
namespace pcache::rpc {

// Every worker, for the member around it. StatDirty leaves out the blobs that are not dirty.
inline constexpr Method<pb::BlobIds, pb::ListDirtyReply> kStatDirty{220};
inline constexpr Method<pb::ReopenBlobRequest, pb::Empty> kReopenBlob{221};

// Members, to keys too.
inline constexpr Method<pb::HoldRequest, pb::HoldReply> kHold{230};
inline constexpr Method<pb::SealWrittenRequest, pb::Empty> kSealWritten{231};
// Returns once the worker has released what is no longer needed of the lease's link.
inline constexpr Method<pb::LeaseClaim, pb::Empty> kReleasePersisted{232};

// The executor beside a member.
inline constexpr Method<pb::PersistKeysRequest, pb::PersistKeysReply> kPersistKeys{240};

}  // namespace pcache::rpc
