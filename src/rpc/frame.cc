#include "rpc/frame.h"

#include <endian.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/cancel.h"
#include "base/limits.h"

namespace pcache::rpc {
namespace {

constexpr std::array<char, 3> kMagic = {'P', 'C', 'R'};
constexpr uint8_t kWireVersion = 1;

struct Prefix {
  std::array<char, 3> magic = kMagic;
  uint8_t version = kWireVersion;
  uint32_t header_bytes = 0;  // These three are little-endian.
  uint32_t message_bytes = 0;
  uint32_t payload_bytes = 0;
};
static_assert(sizeof(Prefix) == 16);

struct alignas(cmsghdr) DescriptorSpace {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
};

// Decides what follows a send or receive that failed with `error_number`: success means try again.
Status AwaitRetry(int error_number, int socket, int16_t events) {
  if (error_number != EAGAIN && error_number != EINTR) {
    return FailErrno(error_number, events == POLLIN ? "receive" : "send");
  }
  if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
  pollfd wanted{.fd = socket, .events = events};
  poll(&wanted, 1, static_cast<int>(kCancelPollInterval / 1ms));
  return {};
}

iovec PieceOf(ByteView bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

// Drops the first `bytes` bytes, and any empty pieces after them.
void Consume(std::span<iovec>& pieces, size_t bytes) {
  while (!pieces.empty() && bytes >= pieces.front().iov_len) {
    bytes -= pieces.front().iov_len;
    pieces = pieces.subspan(1);
  }
  if (pieces.empty()) return;
  pieces.front().iov_base = static_cast<std::byte*>(pieces.front().iov_base) + bytes;
  pieces.front().iov_len -= bytes;
}

void Attach(int descriptor, DescriptorSpace& space, msghdr& message) {
  message.msg_control = space.bytes.data();
  message.msg_controllen = space.bytes.size();
  cmsghdr* control = CMSG_FIRSTHDR(&message);
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(sizeof(int));
  std::memcpy(CMSG_DATA(control), &descriptor, sizeof(int));
}

// Keeps the last descriptor that arrived and closes any others.
void Detach(msghdr& message, UniqueFd& descriptor) {
  const cmsghdr* control = CMSG_FIRSTHDR(&message);
  if (control == nullptr || control->cmsg_type != SCM_RIGHTS) return;
  for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= control->cmsg_len; at += sizeof(int)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(control) + at, sizeof(int));
    descriptor.Reset(fd);
  }
}

// Without `descriptor`, the kernel discards any that arrive.
Status ReceiveAll(int socket, std::span<iovec> pieces, UniqueFd* descriptor = nullptr) {
  Consume(pieces, 0);
  while (!pieces.empty()) {
    DescriptorSpace space;
    msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    if (descriptor != nullptr) {
      message.msg_control = space.bytes.data();
      message.msg_controllen = space.bytes.size();
    }
    const ssize_t received = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    if (received == 0) return Fail(Code::kUnavailable, "the connection was closed");
    if (received < 0) {
      PCACHE_TRY(AwaitRetry(errno, socket, POLLIN));
      continue;
    }
    if (descriptor != nullptr) Detach(message, *descriptor);
    Consume(pieces, received);
  }
  return {};
}

Status CheckPrefix(const Prefix& prefix) {
  if (prefix.magic != kMagic) return Fail(Code::kInvalid, "the peer does not speak PCache's RPC");
  if (prefix.version != kWireVersion) {
    return Fail(Code::kUnsupported, "wire version {} met version {}; use one release at both ends",
                prefix.version, kWireVersion);
  }
  if (le32toh(prefix.header_bytes) > kMaxHeaderBytes) {
    return Fail(Code::kTooLarge, "a frame header of {} bytes is over the limit of {}",
                le32toh(prefix.header_bytes), kMaxHeaderBytes);
  }
  return CheckFrameSizes(le32toh(prefix.message_bytes), le32toh(prefix.payload_bytes));
}

}  // namespace

Status CheckFrameSizes(size_t message_bytes, size_t payload_bytes) {
  if (message_bytes > kMaxMessageBytes) {
    return Fail(Code::kTooLarge, "a message of {} bytes is over the limit of {}", message_bytes,
                kMaxMessageBytes);
  }
  if (payload_bytes > kMaxPayloadBytes) {
    return Fail(Code::kTooLarge, "a payload of {} bytes is over the limit of {}", payload_bytes,
                kMaxPayloadBytes);
  }
  return {};
}

Status SendFrame(int socket, const pb::FrameHeader& header, std::string_view message,
                 ByteView payload, int descriptor) {
  PCACHE_TRY(CheckFrameSizes(message.size(), payload.size()));
  const std::string header_bytes = header.SerializeAsString();
  Prefix prefix{.header_bytes = htole32(header_bytes.size()),
                .message_bytes = htole32(message.size()),
                .payload_bytes = htole32(payload.size())};
  std::array all = {iovec{&prefix, sizeof(prefix)}, PieceOf(AsBytes(header_bytes)),
                    PieceOf(AsBytes(message)), PieceOf(payload)};
  std::span<iovec> pieces = all;
  while (!pieces.empty()) {
    DescriptorSpace space;
    msghdr outgoing{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    if (descriptor >= 0) Attach(descriptor, space, outgoing);
    const ssize_t sent = sendmsg(socket, &outgoing, MSG_NOSIGNAL);
    if (sent < 0) {
      PCACHE_TRY(AwaitRetry(errno, socket, POLLOUT));
      continue;
    }
    descriptor = -1;
    Consume(pieces, sent);
  }
  return {};
}

Result<FrameHead> ReceiveHead(int socket) {
  FrameHead head;
  Prefix prefix;
  iovec first{&prefix, sizeof(prefix)};
  PCACHE_TRY(ReceiveAll(socket, {&first, 1}, &head.descriptor));
  PCACHE_TRY(CheckPrefix(prefix));

  std::string header(le32toh(prefix.header_bytes), '\0');
  head.message.resize(le32toh(prefix.message_bytes));
  head.payload_size = le32toh(prefix.payload_bytes);
  std::array rest = {PieceOf(AsBuffer(header)), PieceOf(AsBuffer(head.message))};
  PCACHE_TRY(ReceiveAll(socket, rest));
  if (!head.header.ParseFromString(header)) return Fail(Code::kInvalid, "malformed frame header");
  return head;
}

Status ReceivePayload(int socket, ByteBuffer payload) {
  iovec piece = PieceOf(payload);
  return ReceiveAll(socket, {&piece, 1});
}

}  // namespace pcache::rpc
