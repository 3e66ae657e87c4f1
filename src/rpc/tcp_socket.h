#pragma once

#include <string>

#include "base/result.h"
#include "base/unique_fd.h"
#include "rpc/stream.h"

// Non-blocking, close-on-exec TCP sockets, at addresses in any form that NormaliseAddress takes.
namespace pcache::rpc {

// Resolves the host afresh, and tries each of its addresses.
[[nodiscard]] Result<UniqueFd> ConnectTcp(const std::string& address, const Patience& patience);

struct TcpListener {
  UniqueFd socket;
  std::string address;  // With the port that was chosen for port 0.
};

// [::] takes IPv4 connections too, unless `ipv6_only`. The kernel ends an accepted connection whose
// peer has vanished.
[[nodiscard]] Result<TcpListener> ListenTcp(const std::string& address, bool ipv6_only);

struct TcpPeer {
  std::string host;
  bool same_machine = false;
};

[[nodiscard]] TcpPeer PeerOfTcp(int socket);

}  // namespace pcache::rpc
