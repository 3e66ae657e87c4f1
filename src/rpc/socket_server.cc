#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <list>
#include <thread>

#include "base/thread_pool.h"
#include "rpc/network.h"
#include "rpc/server_session.h"
#include "rpc/tcp_socket.h"
#include "rpc/unix_socket.h"

namespace pcache::rpc {
namespace {

// Sixteen for each of 1,000 nodes. Each has a thread.
constexpr size_t kMaxConnections = 16384;

// Connections in their handshakes. At the limit the oldest makes way for a new one, but only after
// the time that a real client needs, so that a crowd of them arriving at once all get in.
constexpr size_t kMaxStrangers = 256;
constexpr Duration kStrangerGrace = 500ms;

class BoundSockets final : public Listeners {
 public:
  BoundSockets() = default;
  BoundSockets(const BoundSockets&) = delete;
  BoundSockets& operator=(const BoundSockets&) = delete;
  ~BoundSockets() override {
    if (!path_.empty()) unlink(path_.c_str());
  }

  [[nodiscard]] Status AddTcp(const std::string& address, bool ipv6_only) {
    Result<TcpListener> listener = ListenTcp(address, ipv6_only);
    if (!listener) return Wrap(std::move(listener).error(), fmt::format("listen on {}", address));
    sockets_.push_back(std::move(listener->socket));
    addresses_.push_back(listener->address);
    return {};
  }

  [[nodiscard]] Status AddUnix(const std::string& path) {
    Result<UniqueFd> listener = ListenUnix(path);
    if (!listener) return Wrap(std::move(listener).error(), fmt::format("listen on {}", path));
    sockets_.push_back(*std::move(listener));
    path_ = path;
    return {};
  }

  [[nodiscard]] std::vector<std::string> addresses() const override { return addresses_; }
  [[nodiscard]] const std::vector<UniqueFd>& sockets() const { return sockets_; }

 private:
  std::vector<UniqueFd> sockets_;
  std::vector<std::string> addresses_;
  std::string path_;
};

// One thread accepts connections and keeps time for them all.
class SocketServer final : public Server {
 public:
  SocketServer(std::unique_ptr<Listeners> listeners, Dispatcher& dispatcher,
               const ServeOptions& options, bool handshake, std::optional<TlsContext> tls,
               UniqueFd stop_event)
      : listeners_(std::move(listeners)),
        state_{dispatcher, options, handshake, std::move(tls), std::move(stop_event)},
        acceptor_([this] { Run(); }) {}

  ~SocketServer() override {
    state_.stopping = true;
    eventfd_write(state_.stop_event.get(), 1);
  }

 private:
  void Run() {
    NameThisThread("rpc-accept");
    std::vector<pollfd> watched = {{.fd = state_.stop_event.get(), .events = POLLIN}};
    for (const UniqueFd& socket : static_cast<BoundSockets&>(*listeners_).sockets()) {
      watched.push_back({.fd = socket.get(), .events = POLLIN});
    }
    Instant next_tick = Now();
    while (!state_.stopping) {
      if (Now() >= next_tick) {
        Tick();
        next_tick = Now() + ServerSession::kTickInterval;
      }
      const bool idle = sessions_.empty() && !state_.unix_buffers.holds_memory() &&
                        !state_.tcp_buffers.holds_memory();
      const int wait_ms = std::max(static_cast<int>((next_tick - Now()) / 1ms), 0) + 1;
      if (poll(watched.data(), watched.size(), idle ? -1 : wait_ms) <= 0) continue;
      for (const pollfd& listener : std::span(watched).subspan(1)) {
        // Short of room or of descriptors, the connection waits in the backlog: do not spin.
        if (listener.revents != 0 && !Accept(listener.fd)) std::this_thread::sleep_for(5ms);
      }
    }
    listeners_.reset();
    sessions_.clear();
  }

  void Tick() {
    for (auto session = sessions_.begin(); session != sessions_.end();) {
      if (session->has_ended()) {
        std::erase(strangers_, &*session);
        session = sessions_.erase(session);
      } else {
        (session++)->Tick();
      }
    }
    state_.unix_buffers.Trim();
    state_.tcp_buffers.Trim();
  }

  bool Accept(int listener) {
    if (!MakeRoomForStranger()) return false;
    UniqueFd socket(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) return false;
    if (sessions_.size() >= kMaxConnections) {
      ServerSession(state_, std::move(socket))
          .Refuse({Code::kUnavailable,
                   fmt::format("the server has {} connections already", sessions_.size())});
      return true;
    }
    ServerSession& session = sessions_.emplace_back(state_, std::move(socket));
    strangers_.push_back(&session);
    session.Start();
    return true;
  }

  bool MakeRoomForStranger() {
    std::erase_if(strangers_, [](const ServerSession* session) { return !session->is_stranger(); });
    if (strangers_.size() < kMaxStrangers) return true;
    if (Now() - strangers_.front()->accepted() < kStrangerGrace) return false;
    strangers_.front()->Evict();
    return true;
  }

  std::unique_ptr<Listeners> listeners_;
  ServerState state_;
  // Only the accepting thread uses these two. Oldest first.
  std::list<ServerSession> sessions_;
  std::vector<ServerSession*> strangers_;
  std::jthread acceptor_;  // Last, so that it is joined first.
};

Result<std::unique_ptr<Server>> StartSocketServer(std::unique_ptr<Listeners> listeners,
                                                  Dispatcher& dispatcher,
                                                  const ServeOptions& options, bool handshake) {
  UniqueFd stop_event(eventfd(0, EFD_CLOEXEC));
  if (!stop_event) return FailErrno(errno, "start a server");
  std::optional<TlsContext> tls;
  if (options.tls) tls = PCACHE_TRY(TlsContext::ForServer());
  return std::make_unique<SocketServer>(std::move(listeners), dispatcher, options, handshake,
                                        std::move(tls), std::move(stop_event));
}

}  // namespace

Result<std::unique_ptr<Listeners>> Bind(const std::vector<std::string>& addresses,
                                        const std::string& socket_path) {
  // Otherwise the two wildcards would contend for the port.
  const bool ipv6_only = std::ranges::any_of(
      addresses, [](const std::string& address) { return address.starts_with("0.0.0.0"); });
  auto bound = std::make_unique<BoundSockets>();
  for (const std::string& address : addresses) PCACHE_TRY(bound->AddTcp(address, ipv6_only));
  if (!socket_path.empty()) PCACHE_TRY(bound->AddUnix(socket_path));
  return bound;
}

Result<std::unique_ptr<Server>> Serve(std::unique_ptr<Listeners> listeners,
                                      const ServeOptions& options, Dispatcher& dispatcher) {
  if (options.secret.empty()) return Fail(Code::kInvalid, "a cluster's secret cannot be empty");
  return StartSocketServer(std::move(listeners), dispatcher, options, /*handshake=*/true);
}

Result<std::unique_ptr<Server>> Listen(const std::string& socket_path, Dispatcher& dispatcher) {
  auto bound = std::make_unique<BoundSockets>();
  PCACHE_TRY(bound->AddUnix(socket_path));
  return StartSocketServer(std::move(bound), dispatcher, {}, /*handshake=*/false);
}

}  // namespace pcache::rpc
