#pragma once

#include <string>

#include "base/bytes.h"
#include "base/result.h"
#include "base/unique_fd.h"
#include "proto/rpc.pb.h"

// One request or reply on a non-blocking stream socket; docs/formats/wire.md has the bytes.
// Every function blocks, honours CancelScope, and fails with kUnavailable if the peer has gone.
// After any failure the stream is out of step and must be closed.
namespace pcache::rpc {

inline constexpr size_t kMaxHeaderBytes = 64 * kKiB;

// A frame up to its payload, which the receiver reads next, straight to where it is wanted.
struct FrameHead {
  pb::FrameHeader header;
  std::string message;
  size_t payload_size = 0;
  UniqueFd descriptor;
};

// Fails with kTooLarge past the limits in base/limits.h.
[[nodiscard]] Status CheckFrameSizes(size_t message_bytes, size_t payload_bytes);

// `descriptor` is duplicated into the peer, unless it is -1.
[[nodiscard]] Status SendFrame(int socket, const pb::FrameHeader& header, std::string_view message,
                               ByteView payload, int descriptor = -1);

// Fails with kInvalid, kUnsupported (another version) or kTooLarge before it allocates anything.
[[nodiscard]] Result<FrameHead> ReceiveHead(int socket);

[[nodiscard]] Status ReceivePayload(int socket, ByteBuffer payload);

}  // namespace pcache::rpc
