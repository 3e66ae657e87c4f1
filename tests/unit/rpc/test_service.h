#pragma once

#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/cancel.h"
#include "base/limits.h"
#include "proto/common.pb.h"
#include "rpc/frame.h"
#include "rpc/network.h"
#include "support/results.h"
#include "support/scratch.h"

namespace pcache::rpc {

using testing::Eventually;
using testing::FailsWith;
using testing::Must;

inline constexpr Method<pb::Blob, pb::Blob> kEcho{1};
inline constexpr Method<pb::Blob, pb::Empty> kRefuse{2};
inline constexpr Method<pb::Blob, pb::Empty> kLendFile{3};
inline constexpr Method<pb::Empty, pb::Empty> kHang{4};
inline constexpr Method<pb::Empty, pb::Blob> kSayTooMuch{5};
inline constexpr Method<pb::Empty, pb::Blob> kDescribeCaller{6};

inline pb::Blob Saying(const std::string& text) {
  pb::Blob message;
  message.set_key(text);
  return message;
}

inline void SendRaw(Connection& connection, std::string_view bytes) {
  Must(connection.stream().Send({AsBytes(bytes)}));
}

// Whether `body` returned true in a child process.
template <typename Body>
bool InChild(Body body) {
  const pid_t child = fork();
  if (child == 0) _exit(body() ? 0 : 1);
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

// The methods above, and room for a server of them and a channel to it.
class ServiceTest : public ::testing::Test {
 public:
  ServiceTest() {
    dispatcher.Handle(kEcho, [this](const pb::Blob& request, Payload& payload) -> Result<pb::Blob> {
      ++echoes;
      {
        const std::scoped_lock lock(mutex);
        last_connection = payload.connection;
      }
      payload.reply_size = std::min(payload.request.size(), payload.reply.size());
      std::copy_n(payload.request.begin(), payload.reply_size, payload.reply.begin());
      return request;
    });
    dispatcher.Handle(kRefuse, [](const pb::Blob& request) -> Result<pb::Empty> {
      return Fail(Code::kNotEmpty, "{}", request.key());
    });
    dispatcher.Handle(
        kLendFile, [](const pb::Blob& request, Payload& payload) -> Result<pb::Empty> {
          payload.descriptor.Reset(memfd_create("lent", MFD_CLOEXEC));
          PCACHE_CHECK(write(payload.descriptor.get(), request.key().data(), request.key().size()) >
                       0);
          payload.reply_size = payload.reply.size();
          std::ranges::fill(payload.reply, std::byte{1});
          return {};
        });
    dispatcher.Handle(kHang, [this](const pb::Empty&) -> Result<pb::Empty> {
      ++hanging;
      const Status slept = SleepFor(1h);
      --hanging;
      return std::unexpected(slept.error());
    });
    dispatcher.Handle(kSayTooMuch, [](const pb::Empty&) -> Result<pb::Blob> {
      return Saying(std::string(kMaxMessageBytes, 'x'));
    });
    dispatcher.HandleForKeys(kDescribeCaller, [](const pb::Empty&, Payload& payload) {
      return Result<pb::Blob>(
          Saying(fmt::format("key={} link={} descriptors={} here={}", payload.access_key,
                             payload.link, payload.takes_descriptor, payload.same_machine)));
    });
  }

  [[nodiscard]] bool Echoes(const std::string& text) const {
    const auto reply = channel->Call(kEcho, Saying(text));
    return reply && reply->key() == text;
  }

  // Of the last echo.
  [[nodiscard]] bool ConnectionHasClosed() {
    const std::scoped_lock lock(mutex);
    return last_connection.expired();
  }

  testing::TempDir directory;
  std::string path = directory.path() + "/socket";
  std::atomic<int> hanging = 0;
  std::atomic<int> echoes = 0;
  std::mutex mutex;
  std::weak_ptr<const void> last_connection;  // Guarded by mutex.
  Dispatcher dispatcher;
  std::unique_ptr<Server> server;
  std::shared_ptr<Channel> channel;
};

// On a one-node daemon's socket.
class SocketTest : public ServiceTest {
 public:
  SocketTest() {
    server = Must(Listen(path, dispatcher));
    channel = Must(Connect(path));
  }
};

// On loopback TCP and a Unix socket, with a channel to the first.
class NetworkTest : public ServiceTest {
 public:
  NetworkTest() { Restart(); }

  // With `serve` and `dial` as they are now, and on the same port.
  void Restart() {
    RestartServer();
    channel = Dial({address}, dial);
  }

  void RestartServer() {
    server.reset();
    std::unique_ptr<Listeners> listeners = Must(Bind({address}, path));
    address = listeners->addresses().front();
    server = Must(Serve(std::move(listeners), serve, dispatcher));
  }

  std::string address = "127.0.0.1:0";
  ServeOptions serve{.cluster = "alpha", .secret = "the secret of cluster alpha"};
  // Patient, so that a busy machine fails no test that is about something else.
  DialOptions dial{.credential = {.secret = serve.secret}, .cluster = "alpha", .silence = 30s};
};

}  // namespace pcache::rpc
