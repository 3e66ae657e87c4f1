#pragma once

#include "master/context.h"
#include "proto/checkpoint.pb.h"
#include "proto/master.pb.h"
#include "proto/trace.pb.h"

// What a master does for clients, each in one transaction. proto/master.proto has the contracts.
namespace pcache::master {

[[nodiscard]] Result<pb::NodeReply> Lookup(Context& context, const pb::LookupRequest& request);
[[nodiscard]] Result<pb::NodeReply> GetNode(Context& context, const pb::NodeRef& ref);
[[nodiscard]] Result<pb::ReadDirReply> ReadDir(Context& context, const pb::ReadDirRequest& request);
[[nodiscard]] Result<pb::Empty> Refresh(Context& context, const pb::NodeRef& ref);

[[nodiscard]] Result<pb::NodeReply> Create(Context& context, const pb::CreateRequest& request);
[[nodiscard]] Result<pb::NodeReply> HardLink(Context& context, const pb::HardLinkRequest& request);
[[nodiscard]] Result<pb::NodeReply> Remove(Context& context, const pb::RemoveRequest& request);
[[nodiscard]] Result<pb::NodeReply> Rename(Context& context, const pb::RenameRequest& request);
[[nodiscard]] Result<pb::NodeReply> SetAttr(Context& context, const pb::SetAttrRequest& request);
[[nodiscard]] Result<pb::NodeReply> CommitWrites(Context& context,
                                                 const pb::CommitWritesRequest& request);
[[nodiscard]] Result<pb::NodeReply> Publish(Context& context, const pb::PublishRequest& request);
[[nodiscard]] Result<pb::NodeReply> JoinFiles(Context& context,
                                              const pb::JoinFilesRequest& request);
[[nodiscard]] Result<pb::LockReply> Lock(Context& context, const pb::LockRequest& request);

[[nodiscard]] Result<pb::WatchReply> Watch(Context& context, const pb::WatchRequest& request);
[[nodiscard]] Result<pb::Backlog> Backlog(Context& context, const pb::BacklogRequest& request);
[[nodiscard]] Result<pb::Empty> SetCacheOnly(Context& context,
                                             const pb::SetCacheOnlyRequest& request);
[[nodiscard]] Result<pb::Empty> SetCheckpointRule(Context& context,
                                                  const pb::CheckpointRule& request);
[[nodiscard]] Result<pb::Empty> NoteSave(Context& context, const pb::SaveNote& request);
[[nodiscard]] Result<pb::CheckpointDirectories> ListCheckpointDirectories(
    Context& context, const pb::ListCheckpointDirectoriesRequest& request);
[[nodiscard]] Result<pb::Probes> ProbeLink(Context& context, const pb::Empty& request);
[[nodiscard]] Result<pb::MasterStatus> GetStatus(Context& context,
                                                 const pb::MasterStatusRequest& request);

}  // namespace pcache::master
