#pragma once

#include "proto/cluster.pb.h"
#include "proto/common.pb.h"
#include "rpc/channel.h"

// What a cluster's masters serve besides its links; see proto/cluster.proto. Only kGetMap is open
// to keys. Every change is safe to repeat. The numbers are permanent.
//
// Asked about link 0, a master also serves the job table, and kMasterStatus and kSetCacheOnly with
// the paths of the whole namespace.
namespace pcache::rpc {

inline constexpr Method<pb::GetMapRequest, pb::ClusterMap> kGetMap{400};
inline constexpr Method<pb::Empty, pb::ClusterStatus> kClusterStatus{401};
inline constexpr Method<pb::CloseClusterRequest, pb::Empty> kCloseCluster{402};
inline constexpr Method<pb::RepairReport, pb::Empty> kReportRepair{403};

inline constexpr Method<pb::JoinRequest, pb::Empty> kJoin{410};
inline constexpr Method<pb::ChangeWorkerRequest, pb::Empty> kChangeWorker{411};

// The caller picks a random id, which makes a repeat harmless. The origin is checked first.
inline constexpr Method<pb::Link, pb::Link> kAddLink{420};
// Replaces the settings of the link with this id. Its path, URL and store cannot change.
inline constexpr Method<pb::Link, pb::Link> kSetLink{421};
inline constexpr Method<pb::RemoveLinkRequest, pb::Empty> kRemoveLink{422};

// The caller picks the access key; see rpc/credential.h.
inline constexpr Method<pb::Key, pb::Key> kAddKey{430};
inline constexpr Method<pb::Empty, pb::KeyList> kListKeys{431};
// By name.
inline constexpr Method<pb::Key, pb::Empty> kRemoveKey{432};

// Served by every `pcache serve`. Returns at once, and the process stops gracefully.
inline constexpr Method<pb::Empty, pb::Empty> kStopServer{440};
// Returns at once, with the server's id and run.
inline constexpr Method<pb::Empty, pb::Worker> kPing{441};

}  // namespace pcache::rpc
