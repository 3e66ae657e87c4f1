#include "rpc/endpoint.h"

#include <algorithm>

#include "base/poll.h"
#include "rpc/broker.h"
#include "rpc/handshake.h"
#include "rpc/tcp_socket.h"
#include "rpc/unix_socket.h"

namespace pcache::rpc {
namespace {

// By then a server may have closed a TCP connection, and a partition have hidden that it did.
constexpr Duration kReuseLimit = 30s;

constexpr Duration kShortestRest = 1s;
constexpr int kRestDoublings = 5;

Result<UniqueFd> ConnectToTrustedServer(const std::string& path) {
  UniqueFd connection = PCACHE_TRY(ConnectUnix(path));
  const uid_t server = PCACHE_TRY(PeerUser(connection.get()));
  const uid_t self = geteuid();
  if (server != self && server != 0 && self != 0) {
    return Fail(Code::kDenied, "it belongs to user {}; run this as that user", server);
  }
  return connection;
}

bool IsReusable(ClientConnection& connection) {
  Stream& stream = connection.stream();
  if (connection.owner != getpid()) {
    stream.Disown();  // Forgotten, not closed: the child may have reused the number since.
    return false;
  }
  if (stream.is_tcp() && Now() - connection.idle_since > kReuseLimit) return false;
  return !stream.has_input() &&
         !IsReady(stream.socket(), POLLIN);  // Otherwise the server has hung up.
}

}  // namespace

Endpoint::Endpoint(std::string address, std::optional<DialOptions> options)
    : address_(std::move(address)), options_(std::move(options)) {}

Endpoint::~Endpoint() { CloseIdle(); }

void Endpoint::CloseIdle() {
  while (TakeIdle()) {
  }
}

Result<std::unique_ptr<ClientConnection>> Endpoint::Open() {
  if (!options_) {
    return std::make_unique<ClientConnection>(PCACHE_TRY(ConnectToTrustedServer(address_)));
  }
  const Patience patience{.silence = options_->silence, .arrivals = &arrivals_};
  const auto connect_here = address_ == options_->broker ? ConnectThroughBroker : ConnectUnix;
  Result<UniqueFd> socket =
      is_unix() ? connect_here(address_, patience.silence) : ConnectTcp(address_, patience);
  if (!socket && !Is(socket, Code::kInterrupted)) socket.error().code = Code::kUnreachable;
  auto connection = std::make_unique<ClientConnection>(PCACHE_TRY(std::move(socket)), patience);
  PCACHE_TRY(HandshakeAsClient(*connection, *options_));
  return connection;
}

std::unique_ptr<ClientConnection> Endpoint::TakeIdle() {
  for (std::atomic<ClientConnection*>& slot : idle_) {
    if (slot.load(std::memory_order_relaxed) == nullptr) continue;
    std::unique_ptr<ClientConnection> connection(slot.exchange(nullptr));
    if (connection && IsReusable(*connection)) return connection;
  }
  return nullptr;
}

void Endpoint::PutIdle(std::unique_ptr<ClientConnection> connection) {
  connection->Shrink();
  const Instant now = connection->idle_since = Now();
  Shelve(std::move(connection));
  if (now - swept_at_.load(std::memory_order_relaxed) < kReuseLimit / 3) return;
  // Calls take the first that they find, so the rest of a burst's would hold the server's threads
  // for good.
  swept_at_ = now;
  for (std::atomic<ClientConnection*>& slot : idle_) {
    std::unique_ptr<ClientConnection> idle(slot.exchange(nullptr));
    if (idle && IsReusable(*idle) && now - idle->idle_since < kReuseLimit) Shelve(std::move(idle));
  }
}

void Endpoint::Shelve(std::unique_ptr<ClientConnection> connection) {
  for (std::atomic<ClientConnection*>& slot : idle_) {
    ClientConnection* empty = nullptr;
    if (slot.compare_exchange_strong(empty, connection.get())) {
      std::ignore = connection.release();
      return;
    }
  }
}

// A Unix socket fails at once when it fails, and is the better way when it does not.
Duration Endpoint::Rest() const {
  return kShortestRest * (is_unix() ? 1 : 1 << std::clamp(failures_ - 1, 0, kRestDoublings));
}

bool Endpoint::ClaimTurn() {
  if (failures_ == 0) return true;
  Instant until = rest_until_;
  return Now() >= until && rest_until_.compare_exchange_strong(until, Now() + Rest());
}

void Endpoint::NoteFailure() {
  if (failures_ <= kRestDoublings) ++failures_;
  rest_until_ = Now() + Rest();
  CloseIdle();  // If the server restarted unseen, each of them would fail one more call.
}

void Endpoint::NoteSuccess() {
  if (failures_ != 0) failures_ = 0;
}

}  // namespace pcache::rpc
