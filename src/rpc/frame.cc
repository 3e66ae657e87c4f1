#include "rpc/frame.h"

#include <endian.h>

#include <algorithm>
#include <array>

#include "base/hash.h"

namespace pcache::rpc {
namespace {

constexpr std::array<char, 3> kMagic = {'P', 'C', 'R'};
constexpr uint8_t kWireVersion = 1;

// Small enough that the checksum and the kernel's copy find the bytes in the same cache.
constexpr size_t kChecksumStride = 256 * kKiB;
constexpr size_t kKeptMessageBytes = 64 * kKiB;

struct Prefix {
  std::array<char, 3> magic = kMagic;
  uint8_t version = kWireVersion;
  uint32_t header_bytes = 0;  // These three are little-endian.
  uint32_t message_bytes = 0;
  uint32_t payload_bytes = 0;
};
static_assert(sizeof(Prefix) == 16);

template <typename T>
ByteBuffer BytesOfValue(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

// Follows the bytes from `start` on, if there are any, with their checksum.
void AppendChecksum(std::string& bytes, size_t start) {
  if (start == bytes.size()) return;
  uint32_t crc = htole32(Crc32c(AsBytes(bytes).subspan(start)));
  bytes.append(AsText(BytesOfValue(crc)));
}

Status CheckPrefix(const Prefix& prefix, const FrameLimits& limits) {
  if (prefix.magic != kMagic) return Fail(Code::kInvalid, "the peer does not speak PCache's RPC");
  if (prefix.version != kWireVersion) {
    return Fail(Code::kUnsupported, "wire version {} met version {}; use one release at both ends",
                prefix.version, kWireVersion);
  }
  if (le32toh(prefix.header_bytes) > limits.header) {
    return Fail(Code::kTooLarge, "a frame header of {} bytes is over the limit of {}",
                le32toh(prefix.header_bytes), limits.header);
  }
  return CheckFrameSizes(le32toh(prefix.message_bytes), le32toh(prefix.payload_bytes), limits);
}

}  // namespace

Status CheckFrameSizes(size_t message_bytes, size_t payload_bytes, const FrameLimits& limits) {
  if (message_bytes > limits.message) {
    return Fail(Code::kTooLarge, "a message of {} bytes is over the limit of {}", message_bytes,
                limits.message);
  }
  if (payload_bytes > limits.payload) {
    return Fail(Code::kTooLarge, "a payload of {} bytes is over the limit of {}", payload_bytes,
                limits.payload);
  }
  return {};
}

pb::FrameHeader HeaderOfError(const Error& error, pb::FrameHeader::Kind kind) {
  pb::FrameHeader header;
  header.set_kind(kind);
  header.set_error_code(static_cast<uint32_t>(error.code));
  header.set_error_message(error.message.substr(0, kMaxHeaderBytes / 2));
  return header;
}

Status ErrorIn(const pb::FrameHeader& header) {
  const uint32_t code = header.error_code();
  if (code == 0) return {};
  return Fail(code <= UINT8_MAX ? static_cast<Code>(code) : Code::kInternal, "{}",
              header.error_message());
}

Status Connection::ComposeHead(const pb::FrameHeader& header, const Message* message,
                               size_t payload_bytes) {
  const size_t header_bytes = header.ByteSizeLong();
  const size_t message_bytes = message != nullptr ? message->ByteSizeLong() : 0;
  PCACHE_TRY(CheckFrameSizes(message_bytes, payload_bytes));
  Prefix prefix{.header_bytes = htole32(header_bytes),
                .message_bytes = htole32(message_bytes),
                .payload_bytes = htole32(payload_bytes)};
  outgoing_.assign(AsText(BytesOfValue(prefix)));
  if (checksummed()) AppendChecksum(outgoing_, 0);

  const size_t start = outgoing_.size();
  const size_t end = start + header_bytes + message_bytes;
  outgoing_.reserve(end + sizeof(uint32_t));
  outgoing_.resize_and_overwrite(end, [&](char* bytes, size_t) {
    uint8_t* next =
        header.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(bytes + start));
    if (message != nullptr) message->SerializeWithCachedSizesToArray(next);
    return end;
  });
  if (checksummed()) AppendChecksum(outgoing_, start);
  return {};
}

Status Connection::Send(const pb::FrameHeader& header, const Message* message, ByteView payload,
                        int descriptor) {
  PCACHE_TRY(ComposeHead(header, message, payload.size()));
  if (checksummed() && !payload.empty()) return SendWithChecksum(AsBytes(outgoing_), payload);
  return stream_.Send({AsBytes(outgoing_), payload}, descriptor);
}

Status Connection::Send(const pb::FrameHeader& header, const Message& message,
                        const Excerpt& payload) {
  PCACHE_CHECK(checksummed() && payload.range.length > 0);
  PCACHE_TRY(ComposeHead(header, &message, payload.range.length));
  PCACHE_TRY(stream_.Send({AsBytes(outgoing_)}));
  PCACHE_TRY(stream_.SendFile(payload.file->get(), payload.range));
  uint32_t crc = htole32(payload.crc);
  return stream_.Send({BytesOfValue(crc)});
}

Status Connection::SendPayload(ByteView payload) {
  return checksummed() ? SendWithChecksum({}, payload) : stream_.Send({payload});
}

Status Connection::SendWithChecksum(ByteView head, ByteView payload) {
  uint32_t crc = 0;
  for (; payload.size() > kChecksumStride; payload = payload.subspan(kChecksumStride)) {
    crc = Crc32c(payload.first(kChecksumStride), crc);
    PCACHE_TRY(stream_.Send({std::exchange(head, {}), payload.first(kChecksumStride)}));
  }
  crc = htole32(Crc32c(payload, crc));
  return stream_.Send({head, payload, BytesOfValue(crc)});
}

Result<FrameHead> Connection::ReceiveHead(const FrameLimits& limits) {
  Prefix prefix;
  PCACHE_TRY(ReceivePart(BytesOfValue(prefix)));
  PCACHE_TRY(CheckPrefix(prefix, limits));

  const size_t header_bytes = le32toh(prefix.header_bytes);
  const size_t size = header_bytes + le32toh(prefix.message_bytes);
  incoming_.resize_and_overwrite(size, [size](char*, size_t) { return size; });
  PCACHE_TRY(ReceivePart(AsBuffer(incoming_)));
  FrameHead head{.message = std::string_view(incoming_).substr(header_bytes),
                 .payload_size = le32toh(prefix.payload_bytes)};
  if (!head.header.ParseFromArray(incoming_.data(), static_cast<int>(header_bytes))) {
    return Fail(Code::kInvalid, "malformed frame header");
  }
  if (head.header.has_offer()) {
    if (std::exchange(head.payload_size, head.header.offer().length()) != 0 ||
        head.payload_size == 0) {
      return Fail(Code::kInvalid, "malformed offer");
    }
    PCACHE_TRY(CheckFrameSizes(0, head.payload_size, limits));
  }
  return head;
}

Result<FrameHead> Connection::ReceiveAnswer() {
  while (true) {
    PCACHE_TRY(stream_.AwaitInput());
    FrameHead head = PCACHE_TRY(ReceiveHead());
    if (head.header.kind() != pb::FrameHeader::KEEP_ALIVE) return head;
  }
}

Status Connection::ReceivePayload(ByteBuffer payload) { return ReceivePart(payload); }

Status Connection::ReceivePart(ByteBuffer part) {
  if (PCACHE_TRY(ReceiveIfIntact(part))) return {};
  return Fail(Code::kUnreachable,
              "a frame failed its checksum: the network damaged it, or the peer is not PCache");
}

Result<bool> Connection::ReceiveIfIntact(ByteBuffer part) {
  if (!checksummed() || part.empty()) {
    PCACHE_TRY(stream_.Receive(part));
    return true;
  }
  uint32_t crc = 0;
  while (!part.empty()) {
    const ByteBuffer stride = part.first(std::min(part.size(), kChecksumStride));
    PCACHE_TRY(stream_.Receive(stride));
    crc = Crc32c(stride, crc);
    part = part.subspan(stride.size());
  }
  uint32_t sent = 0;
  PCACHE_TRY(stream_.Receive(BytesOfValue(sent)));
  return le32toh(sent) == crc;
}

void Connection::Shrink() {
  for (std::string* buffer : {&outgoing_, &incoming_}) {
    if (buffer->capacity() > kKeptMessageBytes) std::string().swap(*buffer);
  }
}

}  // namespace pcache::rpc
