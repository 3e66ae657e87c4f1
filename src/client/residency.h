#pragma once

#include <span>
#include <vector>

#include "client/snapshot.h"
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

[[nodiscard]] Result<Space> MeasureSpace(rpc::Channel& worker);

}  // namespace pcache::client
