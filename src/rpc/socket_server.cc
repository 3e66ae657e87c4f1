#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <list>
#include <thread>

#include "base/cancel.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/thread_pool.h"
#include "rpc/frame.h"
#include "rpc/socket.h"
#include "rpc/unix_socket.h"

namespace pcache::rpc {
namespace {

constexpr size_t kMaxConnections = 1024;

// Not zeroed, so that room which a reply does not use is never touched.
class PayloadRoom {
 public:
  explicit PayloadRoom(size_t size)
      : bytes_(std::make_unique_for_overwrite<std::byte[]>(size)), size_(size) {}

  [[nodiscard]] ByteBuffer get() const { return {bytes_.get(), size_}; }

 private:
  std::unique_ptr<std::byte[]> bytes_;
  size_t size_;
};

Status SendError(int connection, const Error& error) {
  pb::FrameHeader header;
  header.set_error_code(static_cast<uint32_t>(error.code));
  header.set_error_message(error.message.substr(0, kMaxHeaderBytes / 2));
  return SendFrame(connection, header, {}, {});
}

// Tells the peer why, if that can be done without waiting for it.
void HangUp(int connection, const Error& reason) {
  const CancelScope impatient([] { return true; });
  std::ignore = SendError(connection, reason);
  shutdown(connection, SHUT_RDWR);
}

bool PeerHungUp(int connection) {
  pollfd state{.fd = connection, .events = POLLRDHUP};
  return poll(&state, 1, 0) > 0;
}

// Returns the serialised reply.
Result<std::string> RunMethod(const Dispatcher& dispatcher, const FrameHead& head,
                              Payload& payload) {
  const uint32_t method = head.header.method();
  const Dispatcher::Route* route = dispatcher.Find(method);
  if (route == nullptr) {
    return Fail(Code::kUnsupported, "the server has no method {}; it may be an older release",
                method);
  }
  const std::unique_ptr<Message> request(route->request_prototype->New());
  const std::unique_ptr<Message> reply(route->reply_prototype->New());
  if (!request->ParseFromString(head.message)) {
    return Fail(Code::kInvalid, "malformed request for method {}", method);
  }
  PCACHE_TRY(route->handler(*request, *reply, payload));
  PCACHE_CHECK(payload.reply_size <= payload.reply.size());
  PCACHE_TRY(CheckFrameSizes(reply->ByteSizeLong(), payload.reply_size));
  return reply->SerializeAsString();
}

// One thread accepts, and each connection has a thread that runs its calls one after another.
class SocketServer final : public Server {
 public:
  SocketServer(std::string path, UniqueFd listener, UniqueFd stop_event, Dispatcher& dispatcher)
      : path_(std::move(path)),
        listener_(std::move(listener)),
        stop_event_(std::move(stop_event)),
        dispatcher_(dispatcher),
        acceptor_([this] { AcceptConnections(); }) {}

  ~SocketServer() override {
    unlink(path_.c_str());
    stopping_ = true;
    eventfd_write(stop_event_.get(), 1);
  }

 private:
  struct Session {
    std::atomic<bool> ended = false;
    std::jthread thread;
  };

  // False once the server is stopping.
  [[nodiscard]] bool AwaitInput(int fd) const {
    std::array watched = {pollfd{.fd = fd, .events = POLLIN},
                          pollfd{.fd = stop_event_.get(), .events = POLLIN}};
    while (poll(watched.data(), watched.size(), -1) < 0 && errno == EINTR) {
    }
    return !stopping_;
  }

  void AcceptConnections() {
    NameThisThread("rpc-accept");
    std::list<Session> sessions;
    while (AwaitInput(listener_.get())) {
      UniqueFd connection(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!connection) {
        std::this_thread::sleep_for(10ms);  // Out of descriptors, most likely: do not spin.
        continue;
      }
      sessions.remove_if([](const Session& session) { return session.ended.load(); });
      if (const Status admitted = Admit(connection.get(), sessions.size()); !admitted) {
        LogWarning("refused a connection to {}: {}", path_, admitted.error().message);
        HangUp(connection.get(), admitted.error());
        continue;
      }
      Session& session = sessions.emplace_back();
      session.thread = std::jthread([this, &session, connection = std::move(connection)] {
        Serve(connection.get());
        session.ended = true;
      });
    }
  }

  static Status Admit(int connection, size_t open_connections) {
    const uid_t peer = PCACHE_TRY(PeerUser(connection));
    if (peer != 0 && peer != geteuid()) {
      return Fail(Code::kDenied, "user {} may not use the PCache of user {}", peer, geteuid());
    }
    if (open_connections >= kMaxConnections) {
      return Fail(Code::kUnavailable, "the server has {} connections already", open_connections);
    }
    return {};
  }

  void Serve(int connection) {
    NameThisThread("rpc");
    const CancelScope scope([&] { return stopping_ || PeerHungUp(connection); });
    while (AwaitInput(connection)) {
      const Status served = ServeCall(connection);
      if (served) continue;
      if (!Is(served, Code::kUnavailable) && !Is(served, Code::kInterrupted)) {
        LogWarning("closed a connection to {}: {}", path_, served.error().message);
        HangUp(connection, served.error());
      }
      break;
    }
    shutdown(connection, SHUT_RDWR);
  }

  // Fails only if the connection is no longer usable.
  Status ServeCall(int connection) {
    const FrameHead head = PCACHE_TRY(ReceiveHead(connection));
    PCACHE_TRY(CheckFrameSizes(0, head.header.reply_room()));
    const PayloadRoom incoming(head.payload_size);
    const PayloadRoom outgoing(head.header.reply_room());
    PCACHE_TRY(ReceivePayload(connection, incoming.get()));

    Payload payload{.request = incoming.get(), .reply = outgoing.get()};
    const Result<std::string> reply = RunMethod(dispatcher_, head, payload);
    if (Is(reply, Code::kInterrupted) && stopping_) {
      // The caller did not ask for this interruption, and may try again.
      return SendError(connection, {Code::kUnavailable, "the server is shutting down"});
    }
    if (!reply) return SendError(connection, reply.error());
    pb::FrameHeader header;
    header.set_has_descriptor(static_cast<bool>(payload.descriptor));
    return SendFrame(connection, header, *reply, payload.reply.first(payload.reply_size),
                     payload.descriptor.get());
  }

  const std::string path_;
  const UniqueFd listener_;
  const UniqueFd stop_event_;  // Readable from the moment stopping_ is set.
  const Dispatcher& dispatcher_;
  std::atomic<bool> stopping_ = false;
  std::jthread acceptor_;  // Last, so that it and its sessions are joined first.
};

}  // namespace

Result<std::unique_ptr<Server>> Listen(const std::string& socket_path, Dispatcher& dispatcher) {
  const std::string attempt = fmt::format("listen on {}", socket_path);
  UniqueFd stop_event(eventfd(0, EFD_CLOEXEC));
  if (!stop_event) return FailErrno(errno, attempt);
  Result<UniqueFd> listener = ListenUnix(socket_path);
  if (!listener) return Wrap(std::move(listener).error(), attempt);
  return std::make_unique<SocketServer>(socket_path, *std::move(listener), std::move(stop_event),
                                        dispatcher);
}

}  // namespace pcache::rpc
