#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "base/cancel.h"
#include "base/limits.h"
#include "proto/common.pb.h"
#include "rpc/socket.h"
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

inline pb::Blob Saying(const std::string& text) {
  pb::Blob message;
  message.set_key(text);
  return message;
}

// A server with the methods above, and a channel to it.
class SocketTest : public ::testing::Test {
 public:
  SocketTest() {
    dispatcher.Handle(kEcho, [](const pb::Blob& request, Payload& payload) -> Result<pb::Blob> {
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
    server = Must(Listen(path, dispatcher));
    channel = Must(Connect(path));
  }

  [[nodiscard]] bool Echoes(const std::string& text) const {
    const auto reply = channel->Call(kEcho, Saying(text));
    return reply && reply->key() == text;
  }

  testing::TempDir directory;
  std::string path = directory.path() + "/socket";
  std::atomic<int> hanging = 0;
  Dispatcher dispatcher;
  std::unique_ptr<Server> server;
  std::shared_ptr<Channel> channel;
};

}  // namespace pcache::rpc
