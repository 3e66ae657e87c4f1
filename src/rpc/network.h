#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "rpc/credential.h"
#include "rpc/socket.h"

// A cluster's connections. Both ends prove that they hold the credential before any call, on
// loopback too, and every frame has a checksum. docs/formats/wire.md has the bytes.
namespace pcache::rpc {

class Fabric;

inline constexpr uint16_t kDefaultPort = 7473;

// HOST, HOST:PORT or [IPV6]:PORT, as HOST:PORT. Fails with kInvalid, naming what is wrong.
[[nodiscard]] Result<std::string> NormaliseAddress(std::string_view address);

// Bound sockets, which nobody answers yet: a server has to know its addresses before it can start.
class Listeners {
 public:
  virtual ~Listeners() = default;

  // With the ports that were chosen for port 0. A wildcard host stays one.
  [[nodiscard]] virtual std::vector<std::string> addresses() const = 0;
};

// `socket_path`, unless empty, adds a Unix socket for this user and root, which can pass
// descriptors.
[[nodiscard]] Result<std::unique_ptr<Listeners>> Bind(const std::vector<std::string>& addresses,
                                                      const std::string& socket_path);

struct ServeOptions {
  std::string cluster;  // Its name.
  std::string secret;
  bool tls = false;  // On every TCP connection.
  // For the payloads of calls in progress. Further calls wait, and then fail with kUnavailable.
  size_t buffer_bytes = 512 * kMiB;
  // A TCP connection that carries no call for this long is closed, which frees its thread.
  Duration idle_limit = 30s;
  std::shared_ptr<Fabric>
      fabric;  // For large payloads, once its owner has started it. May be null.
};

// A malformed, oversized or unauthenticated frame closes that connection and nothing else.
[[nodiscard]] Result<std::unique_ptr<Server>> Serve(std::unique_ptr<Listeners> listeners,
                                                    const ServeOptions& options,
                                                    Dispatcher& dispatcher);

struct DialOptions {
  Credential credential;
  std::string cluster;       // A server of any other is refused by name. Empty takes any.
  bool require_tls = false;  // Otherwise it is the server's choice.
  // A server says that it is still at work on a long call, so one that is silent for this long is
  // paused, cut off or dead.
  Duration silence = 2s;
  std::string broker;  // An address that is not the server's own, but gives connections to it.
  // Is started by the first payload to or from a server that has one. May be null.
  std::shared_ptr<Fabric> fabric;
};

// The way to one server. Connects when called, and spreads calls over the addresses that work. An
// address that starts with '/' is a Unix socket, which is preferred for as long as it works.
// A wrong credential is kDenied; another cluster, an incompatible version or a lack of the TLS that
// is required, kUnsupported.
[[nodiscard]] std::shared_ptr<Channel> Dial(std::vector<std::string> addresses,
                                            const DialOptions& options);

}  // namespace pcache::rpc
