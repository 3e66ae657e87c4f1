#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "rpc/frame.h"
#include "rpc/network.h"
#include "rpc/rdma/fabric.h"

namespace pcache::rpc {

struct ClientConnection : Connection {
  using Connection::Connection;

  const pid_t owner = getpid();  // So that a forked child never talks on its parent's.
  Instant idle_since;
  FabricPeer server;  // As of its last reply.
};

// One address of a server: the way to connect to it, the connections between calls, and whether it
// has been working. Thread-safe without a lock, because fork could copy one while it is held.
class Endpoint {
 public:
  // Without options it is a one-node daemon's socket, which has no handshake and may be silent.
  Endpoint(std::string address, std::optional<DialOptions> options);
  ~Endpoint();

  // The endpoint must outlive the connection.
  [[nodiscard]] Result<std::unique_ptr<ClientConnection>> Open();
  // Null if there is no working connection.
  [[nodiscard]] std::unique_ptr<ClientConnection> TakeIdle();
  void PutIdle(std::unique_ptr<ClientConnection> connection);

  // False for a while after a failure, and for longer after each further one. Then it is true for
  // one caller, so that no others wait on an address that is still dead.
  [[nodiscard]] bool ClaimTurn();
  void NoteFailure();
  void NoteSuccess();

  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] bool is_unix() const { return !options_ || address_.starts_with('/'); }

 private:
  [[nodiscard]] Duration Rest() const;
  void CloseIdle();
  void Shelve(std::unique_ptr<ClientConnection> connection);

  const std::string address_;
  const std::optional<DialOptions> options_;
  std::array<std::atomic<ClientConnection*>, 32> idle_{};  // Owned.
  std::atomic<uint64_t> arrivals_ = 0;
  std::atomic<int> failures_ = 0;  // In a row.
  std::atomic<Instant> rest_until_;
  std::atomic<Instant> swept_at_ = Now();
};

}  // namespace pcache::rpc
