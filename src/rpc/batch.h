#pragma once

#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "proto/worker.pb.h"

// What the senders and the servers of kReadBlobs agree on.
namespace pcache::rpc {

// With the longest keys, a request of this many still fits a frame.
inline constexpr int kMaxBatchBlobs = 1024;
inline constexpr int kMaxBatchRanges = 16'384;

// Divides `room` among the request's ranges. Fails with kTooLarge past the limits, and with
// kInvalid unless the ranges lie inside objects and fill `room` exactly.
[[nodiscard]] Result<std::vector<ByteBuffer>> DivideRoom(const pb::ReadBlobsRequest& request,
                                                         ByteBuffer room);

// A request for one range of a batch that DivideRoom has accepted.
[[nodiscard]] pb::ReadBlobRequest SingleRead(const pb::ReadBlobsRequest& request, size_t range);

}  // namespace pcache::rpc
