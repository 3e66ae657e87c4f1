#pragma once

#include "proto/common.pb.h"
#include "proto/daemon.pb.h"
#include "rpc/channel.h"

// What a mount's or a server's process serves besides its roles. The numbers are permanent.
namespace pcache::rpc {

inline constexpr Method<pb::Empty, pb::DaemonStatus> kDaemonStatus{300};
inline constexpr Method<pb::LingerRequest, pb::Empty> kLinger{301};
// Ends the mount, busy or not, and returns once all that was written through it is committed.
inline constexpr Method<pb::Empty, pb::Empty> kDetachMount{302};
// Returns at once. The daemon exits without waiting for uploads, which resume at its next start.
inline constexpr Method<pb::Empty, pb::Empty> kStopDaemon{303};
// Has the job runner look at the job table now.
inline constexpr Method<pb::Empty, pb::Empty> kWakeJobs{304};
// Served on the local sockets of a cluster's mounts and servers.
inline constexpr Method<pb::Empty, pb::ClusterAccess> kClusterAccess{305};
// Served by every server of a cluster.
inline constexpr Method<pb::Empty, pb::OriginStatus> kOriginStatus{306};

}  // namespace pcache::rpc
