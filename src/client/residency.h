#pragma once

#include <functional>
#include <span>
#include <vector>

#include "client/snapshot.h"
#include "proto/worker.pb.h"
#include "rpc/channel.h"

// What this node's cache has of files, and changing that.
namespace pcache::client {

[[nodiscard]] Result<std::vector<Residency>> MeasureResidency(rpc::Channel& worker,
                                                              std::span<const Snapshot> files);
[[nodiscard]] Status WarmContent(rpc::Channel& worker, const pb::Content& content, ByteRange range,
                                 uint32_t replicas);
[[nodiscard]] Result<uint64_t> EvictContent(rpc::Channel& worker, const pb::Content& content);
[[nodiscard]] Status PinContent(rpc::Channel& worker, const pb::Inode& file, bool pinned,
                                uint32_t replicas);

// Makes these files the ones that `name` keeps from eviction, across restarts. None ends that.
[[nodiscard]] Status PinSet(rpc::Channel& worker, const std::string& name,
                            std::span<const pb::Content> files);

// What one worker, rather than a router, must fetch to have all of `files` itself, cut at stripes.
// Fails with kWouldBlock if only the origin can give it a file, and the origin lacks that yet.
[[nodiscard]] Result<std::vector<pb::FetchBlobsRequest::Range>> PlanLocalCopy(
    rpc::Channel& home, std::span<const pb::Content> files);
// Fetches all of that. Fails with kNoSpace if it does not fit, or does not stay.
[[nodiscard]] Status MakeLocalCopy(rpc::Channel& home, std::span<const pb::Content> files,
                                   const std::function<void(uint64_t done_bytes)>& progress);
[[nodiscard]] Result<bool> HasLocalCopy(rpc::Channel& home, std::span<const pb::Content> files);

[[nodiscard]] Result<Space> MeasureSpace(rpc::Channel& worker);

}  // namespace pcache::client
