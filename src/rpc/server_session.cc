#include "rpc/server_session.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <optional>
#include <system_error>

#include "base/cancel.h"
#include "base/log.h"
#include "base/poll.h"
#include "base/thread_pool.h"
#include "rpc/courier.h"
#include "rpc/handshake.h"
#include "rpc/tcp_socket.h"
#include "rpc/tracer.h"
#include "rpc/unix_socket.h"

namespace pcache::rpc {
namespace {

constexpr Duration kHandshakeDeadline = 5s;
// In the middle of a frame, where a client may be holding a buffer.
constexpr Duration kClientSilence = 60s;
constexpr Duration kBufferWait = 10s;

constexpr Duration kRefusalPeriod = 10s;
constexpr int kRefusalsInPeriod = 10;

// Ends the connection quietly: after part of a frame, a refusal would be read as the rest of it.
Status NotTaken() { return Fail(Code::kInterrupted, "the reply was not taken"); }

// sendfile has no MSG_NOSIGNAL.
void BlockSigpipeInThisThread() {
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
}

}  // namespace

void RefusalLog::Add(std::string_view peer, const Error& reason) {
  std::unique_lock lock(mutex_);
  if (Now() >= period_end_) {
    period_end_ = Now() + kRefusalPeriod;
    logged_ = 0;
  }
  if (logged_ == kRefusalsInPeriod) {
    ++skipped_;
    return;
  }
  ++logged_;
  const uint64_t skipped = std::exchange(skipped_, 0);
  lock.unlock();
  if (skipped > 0) LogWarning("closed {} more connections than were logged", skipped);
  LogWarning("closed a connection from {}: {}", peer, reason.message);
}

class ServerSession::Working {
 public:
  explicit Working(ServerSession& session) : session_(session) { Set(0); }
  ~Working() { Set(std::nullopt); }
  Working(const Working&) = delete;
  Working& operator=(const Working&) = delete;

 private:
  void Set(std::optional<int> ticks) {
    const std::scoped_lock lock(session_.working_mutex_);
    session_.working_ticks_ = ticks;
  }

  ServerSession& session_;
};

ServerSession::ServerSession(ServerState& server, UniqueFd socket)
    : server_(server),
      connection_(std::move(socket),
                  {.silence = server.handshake ? kClientSilence : Duration::max()}) {}

void ServerSession::Start() {
  if (const Status known = Identify(); !known) return Refuse(known.error());
  stranger_ = server_.handshake;
  try {
    thread_ = std::jthread([this] {
      NameThisThread("rpc");
      BlockSigpipeInThisThread();
      const Status served = ServeCalls();
      token_.reset();
      if (served || Is(served, Code::kInterrupted)) {
        shutdown(connection_.stream().socket(), SHUT_RDWR);
        stranger_ = false;
        ended_ = true;
      } else {
        Refuse(served.error());
      }
    });
  } catch (const std::system_error& error) {
    Refuse({Code::kUnavailable, fmt::format("the server cannot start a thread: {}", error.what())});
  }
}

void ServerSession::Refuse(const Error& reason) {
  const int socket = connection_.stream().socket();
  if (reason.code == Code::kUnreachable && IsReady(socket, POLLRDHUP)) {
    shutdown(socket, SHUT_RDWR);  // It merely went away.
  } else {
    server_.refusals.Add(peer_, reason);
    HangUp(HeaderOfError(reason, pb::FrameHeader::REFUSAL));
  }
  stranger_ = false;
  ended_ = true;
}

// Tells the peer why, if that can be done without waiting for it.
void ServerSession::HangUp(const pb::FrameHeader& last_words) {
  const CancelScope impatient([] { return true; });
  std::ignore = connection_.Send(last_words);
  shutdown(connection_.stream().socket(), SHUT_RDWR);
}

void ServerSession::Tick() {
  const std::scoped_lock lock(working_mutex_);
  if (!working_ticks_ || ++*working_ticks_ % 2 != 0 || stalls_.stalled()) return;
  const int socket = connection_.stream().socket();
  if (!IsReady(socket, POLLOUT)) return;  // The caller is not reading.
  pb::FrameHeader header;
  header.set_kind(pb::FrameHeader::KEEP_ALIVE);
  const CancelScope impatient([] { return true; });
  if (!connection_.Send(header)) shutdown(socket, SHUT_RDWR);
}

void ServerSession::Evict() {
  if (!stranger_.exchange(false)) return;
  server_.refusals.Add(peer_, {Code::kUnavailable, "too many are waiting in their handshakes"});
  shutdown(connection_.stream().socket(), SHUT_RDWR);
}

Status ServerSession::Identify() {
  const Stream& stream = connection_.stream();
  if (stream.is_tcp()) {
    TcpPeer peer = PeerOfTcp(stream.socket());
    peer_ = std::move(peer.host);
    same_machine_ = peer.same_machine;
    return {};
  }
  const uid_t peer = PCACHE_TRY(PeerUser(stream.socket()));
  if (peer != 0 && peer != geteuid()) {
    return Fail(Code::kDenied, "user {} may not use the PCache of user {}", peer, geteuid());
  }
  return {};
}

std::string ServerSession::Caller() {
  if (connection_.stream().is_tcp()) return peer_;
  ucred peer{};
  socklen_t size = sizeof(peer);
  getsockopt(connection_.stream().socket(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return DescribeCaller(peer.pid);
}

Status ServerSession::Authenticate() {
  const Instant deadline = accepted_ + kHandshakeDeadline;
  const CancelScope scope([&] { return server_.stopping || Now() > deadline; });
  Result<std::string> key =
      HandshakeAsServer(connection_, server_.options, server_.tls ? &*server_.tls : nullptr);
  if (Is(key, Code::kInterrupted) && !server_.stopping) {
    return Fail(Code::kUnreachable, "the handshake took more than {} s", kHandshakeDeadline / 1s);
  }
  access_key_ = PCACHE_TRY(std::move(key));
  stranger_ = false;
  return {};
}

Status ServerSession::ServeCalls() {
  if (server_.handshake) PCACHE_TRY(Authenticate());
  const int socket = connection_.stream().socket();
  const CancelScope scope([&] { return server_.stopping || IsReady(socket, POLLRDHUP); });
  const StallWatch::Scope watched(stalls_);
  while (AwaitRequest()) {
    PCACHE_TRY(ServeCall());
    connection_.Shrink();
  }
  HangUp(HeaderOfError({Code::kUnreachable, "the server closed the connection"},
                       pb::FrameHeader::GOODBYE));
  return {};
}

// False once the server is stopping, or the connection has been idle for too long.
bool ServerSession::AwaitRequest() {
  const Stream& stream = connection_.stream();
  if (stream.has_input()) return !server_.stopping;
  std::array watched = {pollfd{.fd = stream.socket(), .events = POLLIN},
                        pollfd{.fd = server_.stop_event.get(), .events = POLLIN}};
  const int limit_ms = stream.is_tcp() ? static_cast<int>(server_.options.idle_limit / 1ms) : -1;
  int ready = 0;
  do {
    ready = poll(watched.data(), watched.size(), limit_ms);
  } while (ready < 0 && errno == EINTR);
  return ready > 0 && !server_.stopping;
}

// Fails only if the connection is no longer usable.
Status ServerSession::ServeCall() {
  const FrameHead head = PCACHE_TRY(connection_.ReceiveHead());
  const size_t reply_room = head.header.reply_room();
  PCACHE_TRY(CheckFrameSizes(0, reply_room));
  const bool tcp = connection_.stream().is_tcp();
  Payload payload{.link = head.header.link(),
                  .access_key = access_key_,
                  .takes_descriptor = !tcp,
                  .same_machine = same_machine_,
                  .connection = token_};

  Courier courier(connection_, server_.options.fabric.get(), Courier::PeerIn(head.header));
  payload.takes_excerpt = courier.MaySendExcerpt(head.header);
  PayloadPool::Buffer buffer;
  if (const size_t size = reply_room + head.payload_size; size > 0) {
    ByteBuffer incoming;
    Status fetched;
    {
      const Working working(*this);
      buffer =
          PCACHE_TRY((tcp ? server_.tcp_buffers : server_.unix_buffers).Take(size, kBufferWait));
      incoming = {buffer.get() + reply_room, head.payload_size};
      fetched = courier.Fetch(head, incoming);
    }
    PCACHE_TRY(courier.Receive(head, fetched, incoming));
    payload.request = incoming;
    payload.reply = {buffer.get(), reply_room};
  }

  Trace trace;
  std::optional<Trace::Scope> traced;
  if (head.header.traced()) traced.emplace(trace, Hop::kDoor);
  Result<std::unique_ptr<Message>> reply = RunMethod(head, payload);
  if (Is(reply, Code::kInterrupted) && server_.stopping) {
    // The caller did not ask for this interruption, and may try again.
    reply = Fail(Code::kUnreachable, "the server is shutting down");
  }
  if (tcp) payload.descriptor.Reset();
  pb::FrameHeader header =
      reply ? pb::FrameHeader() : HeaderOfError(reply.error(), pb::FrameHeader::REPLY);
  header.set_has_descriptor(reply && payload.descriptor);
  if (traced) SetHopTimes(*header.mutable_hop_ns(), trace.Times());
  courier.Invite(header);
  if (reply && payload.excerpt.file) {
    return courier.SendExcerpt(header, **reply, payload.excerpt) ? Status() : NotTaken();
  }
  const auto sent =
      reply ? courier.Send(header, reply->get(), payload.reply.first(payload.reply_size),
                           payload.descriptor.get())
            : courier.Send(header, nullptr, {});
  return sent && !*sent ? Status() : NotTaken();
}

Result<std::unique_ptr<Message>> ServerSession::RunMethod(const FrameHead& head, Payload& payload) {
  const Working working(*this);
  const uint32_t method = head.header.method();
  const Dispatcher::Route* route = server_.dispatcher.Find(method);
  if (route == nullptr) {
    return Fail(Code::kUnsupported,
                "the server has no method {}; it may be a worker where a master is needed, or an "
                "older release",
                method);
  }
  const std::unique_ptr<Message> request(route->request_prototype->New());
  std::unique_ptr<Message> reply(route->reply_prototype->New());
  if (!head.ParseInto(*request)) {
    return Fail(Code::kInvalid, "malformed request for method {}", method);
  }
  std::optional<TracedRequest> traced;
  if (IsTracing() && !head.header.traced()) {
    if (auto event = EventOfCall(method, *request, payload)) {
      event->set_caller(Caller());
      traced.emplace(*std::move(event));
    }
  }
  Status invoked = server_.dispatcher.Invoke(method, *request, *reply, payload);
  if (traced && !invoked) traced->event().set_error(invoked.error().message);
  PCACHE_TRY(std::move(invoked));
  PCACHE_CHECK(payload.reply_size <= payload.reply.size());
  PCACHE_CHECK(!payload.excerpt.file || payload.excerpt.range.length == payload.reply_size);
  PCACHE_TRY(CheckFrameSizes(reply->ByteSizeLong(), payload.reply_size));
  return reply;
}

}  // namespace pcache::rpc
