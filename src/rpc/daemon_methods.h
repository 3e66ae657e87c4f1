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
// On a master's local socket: it leads no more, and asks clients to prefer the others.
inline constexpr Method<pb::Empty, pb::Empty> kResign{307};

// The CSI driver serves these on the socket in a volume; see rpc/broker.h.
// With a descriptor of the volume's top directory, which is the proof of a right to it.
inline constexpr Method<pb::VolumeAccessRequest, pb::ClusterAccess> kVolumeAccess{320};
// The reply has a descriptor that is connected to the node's worker.
inline constexpr Method<pb::Empty, pb::Empty> kConnectWorker{321};

}  // namespace pcache::rpc
