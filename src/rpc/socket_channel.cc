#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/limits.h"
#include "rpc/frame.h"
#include "rpc/socket.h"
#include "rpc/unix_socket.h"

namespace pcache::rpc {
namespace {

// Connections between calls. There is no lock, because fork could copy one while it is held, and
// each connection is marked with its process, so that a child never talks on its parent's.
class IdleConnections {
 public:
  IdleConnections() = default;
  IdleConnections(const IdleConnections&) = delete;
  IdleConnections& operator=(const IdleConnections&) = delete;
  ~IdleConnections() {
    while (const UniqueFd connection = Take()) shutdown(connection.get(), SHUT_RDWR);
  }

  // Empty if there is no working connection.
  UniqueFd Take() {
    const pid_t self = getpid();
    for (std::atomic<Slot>& slot : slots_) {
      const Slot taken = slot.exchange({});
      // An inherited number is forgotten, not closed: the child may have reused it since.
      if (taken.owner != self) continue;
      UniqueFd connection(taken.fd);
      pollfd quiet{.fd = taken.fd, .events = POLLIN};
      if (poll(&quiet, 1, 0) == 0) return connection;  // Otherwise the server has hung up.
    }
    return {};
  }

  void Put(UniqueFd connection) {
    const Slot filled{.owner = getpid(), .fd = connection.get()};
    for (std::atomic<Slot>& slot : slots_) {
      Slot empty;
      if (slot.compare_exchange_strong(empty, filled)) {
        std::ignore = connection.Release();
        return;
      }
    }
    shutdown(connection.get(), SHUT_RDWR);
  }

 private:
  struct alignas(uint64_t) Slot {
    pid_t owner = 0;
    int fd = -1;
  };

  std::array<std::atomic<Slot>, 32> slots_;
};

Result<UniqueFd> ConnectToTrustedServer(const std::string& path) {
  UniqueFd connection = PCACHE_TRY(ConnectUnix(path));
  const uid_t server = PCACHE_TRY(PeerUser(connection.get()));
  const uid_t self = geteuid();
  if (server != self && server != 0 && self != 0) {
    return Fail(Code::kDenied, "it belongs to user {}; run this as that user", server);
  }
  return connection;
}

// A failure here is the transport's; the method's own is inside the head.
Result<FrameHead> Exchange(int connection, uint32_t method, std::string_view request,
                           Payload& payload) {
  pb::FrameHeader header;
  header.set_method(method);
  header.set_reply_room(std::min(payload.reply.size(), kMaxPayloadBytes));
  PCACHE_TRY(SendFrame(connection, header, request, payload.request));
  FrameHead head = PCACHE_TRY(ReceiveHead(connection));
  if (head.payload_size > header.reply_room()) {
    return Fail(Code::kInvalid, "the server sent {} bytes where there is room for {}",
                head.payload_size, header.reply_room());
  }
  PCACHE_TRY(ReceivePayload(connection, payload.reply.first(head.payload_size)));
  return head;
}

Status Unpack(FrameHead head, Message& reply, Payload& payload) {
  if (const uint32_t code = head.header.error_code(); code != 0) {
    return Fail(code <= UINT8_MAX ? static_cast<Code>(code) : Code::kInternal, "{}",
                head.header.error_message());
  }
  if (!reply.ParseFromString(head.message)) return Fail(Code::kInvalid, "malformed reply");
  if (head.header.has_descriptor() && !head.descriptor) {
    return Fail(Code::kIo, "cannot receive a descriptor; raise the limit on open files");
  }
  payload.reply_size = head.payload_size;
  payload.descriptor = std::move(head.descriptor);
  return {};
}

// A call has a connection to itself, so a slow one delays no other and hanging up cancels it.
class SocketChannel final : public Channel {
 public:
  SocketChannel(std::string path, UniqueFd first) : path_(std::move(path)) {
    idle_.Put(std::move(first));
  }

  Status Invoke(uint32_t method, const Message& request, Message& reply,
                Payload& payload) override {
    PCACHE_TRY(CheckFrameSizes(request.ByteSizeLong(), payload.request.size()));
    UniqueFd connection = idle_.Take();
    if (!connection) {
      Result<UniqueFd> fresh = ConnectToTrustedServer(path_);
      if (!fresh) return Wrap(std::move(fresh).error(), path_);
      connection = *std::move(fresh);
    }
    Result<FrameHead> head =
        Exchange(connection.get(), method, request.SerializeAsString(), payload);
    if (!head) {
      // Closing alone would not reach the server while a forked child has a copy.
      shutdown(connection.get(), SHUT_RDWR);
      return Wrap(std::move(head).error(), path_);
    }
    idle_.Put(std::move(connection));
    return Unpack(*std::move(head), reply, payload);
  }

 private:
  const std::string path_;
  IdleConnections idle_;
};

}  // namespace

Result<std::shared_ptr<Channel>> Connect(const std::string& socket_path) {
  Result<UniqueFd> first = ConnectToTrustedServer(socket_path);
  if (!first) return Wrap(std::move(first).error(), socket_path);
  return std::make_shared<SocketChannel>(socket_path, *std::move(first));
}

}  // namespace pcache::rpc
