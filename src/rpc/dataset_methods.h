#pragma once

#include "proto/dataset.pb.h"
#include "rpc/channel.h"

// The master's table of datasets; proto/dataset.proto has the contracts. The numbers are permanent.
namespace pcache::rpc {

inline constexpr Method<pb::DatasetRef, pb::DatasetReply> kGetDataset{120};
inline constexpr Method<pb::ListDatasetsRequest, pb::ListDatasetsReply> kListDatasets{121};
inline constexpr Method<pb::ListVersionsRequest, pb::ListVersionsReply> kListVersions{122};
inline constexpr Method<pb::LocateObjectsRequest, pb::LocateObjectsReply> kLocateObjects{123};
inline constexpr Method<pb::TagVersionRequest, pb::Dataset> kTagVersion{124};
// Only jobs call these two, so they are closed to keys.
inline constexpr Method<pb::PublishVersionRequest, pb::Empty> kPublishVersion{125};
inline constexpr Method<pb::DropVersionsRequest, pb::Empty> kDropVersions{126};

}  // namespace pcache::rpc
