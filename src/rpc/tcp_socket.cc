#include "rpc/tcp_socket.h"

#include <arpa/inet.h>
#include <linux/tcp.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <charconv>

#include "base/text.h"
#include "rpc/network.h"

namespace pcache::rpc {
namespace {

struct HostAndPort {
  std::string host;  // Without brackets.
  uint16_t port = kDefaultPort;

  [[nodiscard]] std::string Text() const {
    return host.contains(':') ? fmt::format("[{}]:{}", host, port)
                              : fmt::format("{}:{}", host, port);
  }
};

bool IsHostName(std::string_view host) {
  return !host.empty() && host.size() <= 253 && std::ranges::all_of(host, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
  });
}

// With or without a zone, as in fe80::1%eth0.
bool IsIpv6(std::string_view host) {
  const size_t zone = host.find('%');
  in6_addr parsed{};
  return !host.contains('\0') && (zone == host.npos || IsHostName(host.substr(zone + 1))) &&
         inet_pton(AF_INET6, std::string(host.substr(0, zone)).c_str(), &parsed) == 1;
}

Result<HostAndPort> ParseAddress(std::string_view address) {
  const auto invalid = [address](std::string_view why) {
    return Fail(Code::kInvalid, "'{}' is not an address: {}; write HOST, HOST:PORT or [IPV6]:PORT",
                Printable(address), why);
  };
  HostAndPort parsed;
  std::string_view rest;
  if (address.starts_with('[')) {
    const size_t end = address.find(']');
    if (end == address.npos) return invalid("its bracket is not closed");
    parsed.host = address.substr(1, end - 1);
    if (!IsIpv6(parsed.host)) return invalid("brackets are for an IPv6 address");
    rest = address.substr(end + 1);
  } else {
    if (address.contains("://")) return invalid("it is a URL");
    if (std::ranges::count(address, ':') > 1) return invalid("an IPv6 address needs brackets");
    parsed.host = address.substr(0, address.find(':'));
    if (parsed.host.empty()) return invalid("it has no host");
    if (!IsHostName(parsed.host)) return invalid("that cannot be a host's name");
    rest = address.substr(parsed.host.size());
  }
  if (rest.empty()) return parsed;
  const char* end = rest.data() + rest.size();
  const auto [stop, error] = std::from_chars(rest.data() + 1, end, parsed.port);
  if (!rest.starts_with(':') || error != std::errc() || stop != end) {
    return invalid("the port must be a number up to 65535");
  }
  return parsed;
}

using ResolvedAddresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Result<ResolvedAddresses> ResolveHost(const HostAndPort& where) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(where.host.c_str(), std::to_string(where.port).c_str(), &hints, &found);
  if (error != 0) return Fail(Code::kNotFound, "resolve {}: {}", where.host, gai_strerror(error));
  return ResolvedAddresses(found, freeaddrinfo);
}

void SetSocketOption(const UniqueFd& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

Result<UniqueFd> NewTcpSocket(const addrinfo& address) {
  UniqueFd fd(socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) return FailErrno(errno, "create a socket");
  SetSocketOption(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  // On a client too, or its closed connections would keep servers off their ports for a minute.
  SetSocketOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  return fd;
}

Result<UniqueFd> ConnectResolved(const addrinfo& address, const Patience& patience) {
  UniqueFd fd = PCACHE_TRY(NewTcpSocket(address));
  if (connect(fd.get(), address.ai_addr, address.ai_addrlen) == 0) return fd;
  if (errno != EINPROGRESS) return FailErrno(errno, "connect");
  PCACHE_TRY(AwaitSocket(fd.get(), POLLOUT, patience));
  int error = 0;
  socklen_t size = sizeof(error);
  getsockopt(fd.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) return FailErrno(error, "connect");
  return fd;
}

Result<UniqueFd> ListenResolved(const addrinfo& address, bool ipv6_only) {
  UniqueFd fd = PCACHE_TRY(NewTcpSocket(address));
  if (address.ai_family == AF_INET6) SetSocketOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, ipv6_only);
  // Accepted sockets inherit these. The last covers a peer that vanishes with bytes on their way.
  SetSocketOption(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetSocketOption(fd, IPPROTO_TCP, TCP_KEEPIDLE, 20);
  SetSocketOption(fd, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  SetSocketOption(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 60'000);
  if (bind(fd.get(), address.ai_addr, address.ai_addrlen) == 0 &&
      listen(fd.get(), SOMAXCONN) == 0) {
    return fd;
  }
  if (errno == EADDRINUSE) {
    return Fail(Code::kExists, "the port is in use; stop what is using it, or choose another");
  }
  if (errno == EADDRNOTAVAIL) return Fail(Code::kInvalid, "this machine has no such address");
  return FailErrno(errno, "bind");
}

// `query` is getsockname or getpeername. The host is empty if the connection has already ended.
HostAndPort EndOfSocket(int socket, int (*query)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (query(socket, address, &size) != 0 ||
      getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {};
  }
  HostAndPort end{.host = host.data()};
  std::from_chars(port.begin(), port.end(), end.port);
  if (end.host.starts_with("::ffff:") && end.host.contains('.')) end.host.erase(0, 7);
  return end;
}

}  // namespace

Result<std::string> NormaliseAddress(std::string_view address) {
  return PCACHE_TRY(ParseAddress(address)).Text();
}

Result<UniqueFd> ConnectTcp(const std::string& address, const Patience& patience) {
  const HostAndPort where = PCACHE_TRY(ParseAddress(address));
  const ResolvedAddresses found = PCACHE_TRY(ResolveHost(where));
  for (const addrinfo* next = found.get();; next = next->ai_next) {
    Result<UniqueFd> fd = ConnectResolved(*next, patience);
    if (fd || Is(fd, Code::kInterrupted) || next->ai_next == nullptr) return fd;
  }
}

Result<TcpListener> ListenTcp(const std::string& address, bool ipv6_only) {
  HostAndPort where = PCACHE_TRY(ParseAddress(address));
  const ResolvedAddresses found = PCACHE_TRY(ResolveHost(where));
  for (const addrinfo* next = found.get();; next = next->ai_next) {
    Result<UniqueFd> fd = ListenResolved(*next, ipv6_only);
    if (fd) {
      where.port = EndOfSocket(fd->get(), getsockname).port;
      return TcpListener{*std::move(fd), where.Text()};
    }
    // Callers would reach whoever has the port on the host's first address.
    if (Is(fd, Code::kExists) || next->ai_next == nullptr) return std::unexpected(fd.error());
  }
}

TcpPeer PeerOfTcp(int socket) {
  const std::string host = EndOfSocket(socket, getpeername).host;
  return {
      .host = host,
      .same_machine = host.starts_with("127.") || host == EndOfSocket(socket, getsockname).host};
}

}  // namespace pcache::rpc
