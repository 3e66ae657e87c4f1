#pragma once

#include <string>

#include "base/limits.h"
#include "proto/rpc.pb.h"
#include "rpc/channel.h"
#include "rpc/stream.h"

namespace pcache::rpc {

inline constexpr size_t kMaxHeaderBytes = 64 * kKiB;

struct FrameLimits {
  size_t header = kMaxHeaderBytes;
  size_t message = kMaxMessageBytes;
  size_t payload = kMaxPayloadBytes;
};

// A frame up to its payload, which the receiver reads next, straight to where it is wanted.
struct FrameHead {
  pb::FrameHeader header;
  std::string_view message;  // Until the connection receives again, or shrinks.
  size_t payload_size = 0;   // Whether it follows, or the header offers it.

  [[nodiscard]] bool ParseInto(Message& parsed) const {
    return parsed.ParseFromArray(message.data(), static_cast<int>(message.size()));
  }
};

// Fails with kTooLarge.
[[nodiscard]] Status CheckFrameSizes(size_t message_bytes, size_t payload_bytes,
                                     const FrameLimits& limits = {});

[[nodiscard]] pb::FrameHeader HeaderOfError(const Error& error, pb::FrameHeader::Kind kind);
// Success if the header holds no error.
[[nodiscard]] Status ErrorIn(const pb::FrameHeader& header);

// Requests and replies on a stream, whose contract it shares; docs/formats/wire.md has the bytes.
// On TCP without TLS they carry checksums, and a damaged one is kUnreachable.
class Connection {
 public:
  explicit Connection(UniqueFd socket, Patience patience = {})
      : stream_(std::move(socket), patience) {}

  // `message` may be null. `descriptor` is duplicated into the peer, unless it is -1.
  [[nodiscard]] Status Send(const pb::FrameHeader& header, const Message* message = nullptr,
                            ByteView payload = {}, int descriptor = -1);

  // Only where checksummed(), and on a thread that blocks SIGPIPE.
  [[nodiscard]] Status Send(const pb::FrameHeader& header, const Message& message,
                            const Excerpt& payload);

  // Only the payload, of a frame that went without it.
  [[nodiscard]] Status SendPayload(ByteView payload);

  // Fails with kInvalid, kUnsupported (another version) or kTooLarge before it allocates anything.
  [[nodiscard]] Result<FrameHead> ReceiveHead(const FrameLimits& limits = {});
  // The next head that is not a keep-alive, from a peer that cannot have answered yet.
  [[nodiscard]] Result<FrameHead> ReceiveAnswer();
  // All of it at once. The bytes are not to be used if this fails.
  [[nodiscard]] Status ReceivePayload(ByteBuffer payload);
  // The same, but a mismatch is false, and leaves the connection usable.
  [[nodiscard]] Result<bool> ReceiveIfIntact(ByteBuffer part);

  // Between calls: lets go of the memory that an unusually long message took.
  void Shrink();

  [[nodiscard]] Stream& stream() { return stream_; }
  [[nodiscard]] bool checksummed() const { return stream_.is_tcp() && !stream_.is_encrypted(); }

 private:
  [[nodiscard]] Status ComposeHead(const pb::FrameHeader& header, const Message* message,
                                   size_t payload_bytes);
  [[nodiscard]] Status SendWithChecksum(ByteView head, ByteView payload);
  [[nodiscard]] Status ReceivePart(ByteBuffer part);

  Stream stream_;
  // Headers and messages, in memory that one call leaves to the next.
  std::string outgoing_;
  std::string incoming_;
};

}  // namespace pcache::rpc
