#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "base/cancel.h"
#include "rpc/tcp_socket.h"
#include "support/results.h"

namespace pcache::rpc {

// The next connection to a listener. Null if the wait is cancelled.
inline UniqueFd AcceptFrom(const TcpListener& listener) {
  if (!AwaitSocket(listener.socket.get(), POLLIN, {})) return {};
  return UniqueFd(accept4(listener.socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

// Stands between a test's client and its server, to record, damage, slow or hold up their bytes.
class Relay {
 public:
  enum Direction { kToServer, kToClient };

  explicit Relay(std::string target) : target_(std::move(target)) {
    acceptor_ = std::jthread([this](const std::stop_token& stop) { Accept(stop); });
  }

  [[nodiscard]] const std::string& address() const { return listener_.address; }
  [[nodiscard]] int connections() const { return connections_; }

  [[nodiscard]] std::string Recorded(Direction direction) {
    const std::scoped_lock lock(mutex_);
    return recorded_[direction];
  }

  // Of the byte that comes `ahead` bytes from now.
  void FlipBit(Direction direction, size_t ahead) {
    const std::scoped_lock lock(mutex_);
    flip_at_[direction] = recorded_[direction].size() + ahead;
  }

  std::atomic<int> frozen = 0;      // Connections numbered below this pass nothing.
  std::atomic<Duration> pause{0s};  // After every 16 KiB at most.

 private:
  void Accept(const std::stop_token& stop) {
    const CancelScope scope([&] { return stop.stop_requested(); });
    std::list<std::jthread> pumps;
    while (UniqueFd accepted = AcceptFrom(listener_)) {
      Result<UniqueFd> onward = ConnectTcp(target_, {});
      if (!onward) continue;
      const int number = connections_++;
      const auto client = std::make_shared<Stream>(std::move(accepted));
      const auto server = std::make_shared<Stream>(*std::move(onward));
      pumps.emplace_back([=, this] { Pump(stop, number, kToServer, *client, *server); });
      pumps.emplace_back([=, this] { Pump(stop, number, kToClient, *server, *client); });
    }
  }

  void Pump(const std::stop_token& stop, int number, Direction direction, Stream& from,
            Stream& to) {
    const CancelScope scope([&] { return stop.stop_requested(); });
    std::string bytes;
    while (from.AwaitInput()) {
      while (number < frozen && SleepFor(5ms)) {
      }
      bytes.resize(16 * kKiB);
      const ssize_t received = recv(from.socket(), bytes.data(), bytes.size(), 0);
      if (received <= 0) break;
      bytes.resize(received);
      Record(direction, bytes);
      if (!to.Send({AsBytes(bytes)}) || !SleepFor(pause)) break;
    }
    shutdown(to.socket(), SHUT_WR);
  }

  void Record(Direction direction, std::string& bytes) {
    const std::scoped_lock lock(mutex_);
    const size_t at = flip_at_[direction] - recorded_[direction].size();
    if (at < bytes.size()) bytes[at] ^= 1;
    recorded_[direction] += bytes;
  }

  const std::string target_;
  const TcpListener listener_ = testing::Must(ListenTcp("127.0.0.1:0", false));
  std::atomic<int> connections_ = 0;
  std::mutex mutex_;  // Guards the next two.
  std::array<std::string, 2> recorded_;
  std::array<size_t, 2> flip_at_ = {SIZE_MAX, SIZE_MAX};
  std::jthread acceptor_;
};

}  // namespace pcache::rpc
