// Makes an HTTP server on loopback feel like a distant bucket: each request is delayed, and each
// connection has a speed limit. It shares the cores with what is being measured, so it parses
// nothing and moves bytes with splice.
//
// Usage: slow_link SERVER_PORT DELAY_MS BYTES_PER_SECOND
// Prints the port it listens on. Answers each line of standard input with "REQUESTS RESPONSE_BYTES"
// so far, and exits at the end of that input.

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace pcache::bench {
namespace {

constexpr int kChunkBytes = 256 * kKiB;
// How far a connection may catch up after this process was kept off the cores.
constexpr Duration kSlack = 5ms;

struct Link {
  uint16_t server_port = 0;
  Duration delay{};
  int64_t bytes_per_second = 0;
  std::atomic<uint64_t> requests = 0;
  std::atomic<uint64_t> response_bytes = 0;
};

sockaddr_in Loopback(uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

// Moves one direction of a connection until it ends, calling `arrived` before passing bytes on.
template <typename Arrived>
void Pump(const Link& link, int from, int to, Arrived arrived) {
  const int on = 1;
  setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  std::array<int, 2> ends{};
  PCACHE_CHECK(pipe(ends.data()) == 0);
  const UniqueFd out(ends[0]);
  const UniqueFd in(ends[1]);
  fcntl(in.get(), F_SETPIPE_SZ, kChunkBytes);

  Instant due;
  while (true) {
    ssize_t left = splice(from, nullptr, in.get(), nullptr, kChunkBytes, SPLICE_F_MOVE);
    if (left <= 0) break;
    arrived(left);
    due = std::max(due, Now() - kSlack) + Duration(1s) * left / link.bytes_per_second;
    std::this_thread::sleep_until(due);
    while (left > 0) {
      const ssize_t sent = splice(out.get(), nullptr, to, nullptr, left, SPLICE_F_MOVE);
      if (sent <= 0) break;
      left -= sent;
    }
    if (left > 0) break;
  }
  shutdown(from, SHUT_RDWR);
  shutdown(to, SHUT_RDWR);
}

void Relay(Link& link, UniqueFd client) {
  const UniqueFd server(socket(AF_INET, SOCK_STREAM, 0));
  const sockaddr_in address = Loopback(link.server_port);
  if (connect(server.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return;
  }
  // S3 clients do not pipeline, so a request starts whenever the client speaks after the server.
  std::atomic<bool> answered = true;
  const std::jthread responses([&] {
    Pump(link, server.get(), client.get(), [&](size_t bytes) {
      answered = true;
      link.response_bytes += bytes;
    });
  });
  Pump(link, client.get(), server.get(), [&](size_t /*bytes*/) {
    if (!answered.exchange(false)) return;
    ++link.requests;
    std::this_thread::sleep_for(link.delay);
  });
}

[[noreturn]] void Run(Link& link) {
  const UniqueFd listener(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address = Loopback(0);
  socklen_t size = sizeof(address);
  PCACHE_CHECK(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size) == 0);
  PCACHE_CHECK(listen(listener.get(), SOMAXCONN) == 0);
  PCACHE_CHECK(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size) == 0);
  std::cout << ntohs(address.sin_port) << '\n' << std::flush;

  std::thread([&] {
    while (true) {
      UniqueFd client(accept(listener.get(), nullptr, nullptr));
      if (client) std::thread(Relay, std::ref(link), std::move(client)).detach();
    }
  }).detach();

  for (std::string line; std::getline(std::cin, line);) {
    std::cout << link.requests << ' ' << link.response_bytes << '\n' << std::flush;
  }
  std::_Exit(0);
}

}  // namespace
}  // namespace pcache::bench

int main(int argc, char** argv) {
  if (argc != 4 || std::stoll(argv[3]) <= 0) {
    std::cerr << "usage: slow_link SERVER_PORT DELAY_MS BYTES_PER_SECOND\n";
    return 2;
  }
  std::signal(SIGPIPE, SIG_IGN);
  pcache::bench::Link link{.server_port = static_cast<uint16_t>(std::stoi(argv[1])),
                           .delay = std::chrono::milliseconds(std::stoi(argv[2])),
                           .bytes_per_second = std::stoll(argv[3])};
  pcache::bench::Run(link);
}
