#pragma once

#include <memory>
#include <string>

#include "rpc/dispatcher.h"

namespace pcache::rpc {

// Serves until destroyed, which cancels the calls in progress and waits for them.
class Server {
 public:
  virtual ~Server() = default;
};

// Listens on a Unix socket, replacing a dead one. Only this user and root may connect.
// A malformed or oversized frame closes that connection and nothing else.
[[nodiscard]] Result<std::unique_ptr<Server>> Listen(const std::string& socket_path,
                                                     Dispatcher& dispatcher);

// Fails with kUnreachable if nobody is listening. Connects again by itself after a broken
// connection.
[[nodiscard]] Result<std::shared_ptr<Channel>> Connect(const std::string& socket_path);

}  // namespace pcache::rpc
