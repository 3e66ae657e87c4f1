#include <fcntl.h>
#include <sys/stat.h>

#include <fstream>
#include <future>

#include "rpc/frame.h"
#include "rpc/test_service.h"
#include "rpc/unix_socket.h"

namespace pcache::rpc {
namespace {

TEST_F(SocketTest, CarriesTheLargestPayloadBothWays) {
  const std::string sent = testing::RandomBytes(kMaxPayloadBytes, 1);
  std::string room(kMaxPayloadBytes + 1, '\0');
  Payload payload{.request = AsBytes(sent), .reply = AsBuffer(room)};
  EXPECT_EQ(Must(channel->Call(kEcho, Saying("hello"), payload)).key(), "hello");
  room.resize(payload.reply_size);
  EXPECT_TRUE(room == sent);
}

TEST_F(SocketTest, ErrorsKeepTheirCodeAndBytes) {
  const auto refused = channel->Call(kRefuse, Saying("not UTF-8: \xff {}"));
  ASSERT_TRUE(FailsWith(refused, Code::kNotEmpty));
  EXPECT_EQ(refused.error().message, "not UTF-8: \xff {}");
  EXPECT_TRUE(FailsWith(channel->Call(kRefuse, Saying(std::string(kMiB, 'x'))), Code::kNotEmpty));
  EXPECT_TRUE(FailsWith(channel->Call(Method<pb::Empty, pb::Empty>{99}, {}), Code::kUnsupported));
}

TEST_F(SocketTest, OversizedCallsAndRepliesFailAlone) {
  const std::string huge(kMaxPayloadBytes + 1, 'x');
  Payload payload{.request = AsBytes(huge)};
  EXPECT_TRUE(FailsWith(channel->Call(kEcho, {}, payload), Code::kTooLarge));
  EXPECT_TRUE(FailsWith(channel->Call(kEcho, Saying(huge)), Code::kTooLarge));
  EXPECT_TRUE(FailsWith(channel->Call(kSayTooMuch, {}), Code::kTooLarge));
  EXPECT_TRUE(Echoes("still there"));
}

TEST_F(SocketTest, PassesADescriptorBesideALongPayload) {
  std::string room(kMiB, '\0');
  Payload payload{.reply = AsBuffer(room)};
  Must(channel->Call(kLendFile, Saying("lent"), payload));
  std::string read(4, '\0');
  EXPECT_EQ(pread(payload.descriptor.get(), read.data(), read.size(), 0), 4);
  EXPECT_EQ(read, "lent");
  EXPECT_EQ(fcntl(payload.descriptor.get(), F_GETFD), FD_CLOEXEC);
}

TEST_F(SocketTest, ConcurrentCallsGetTheirOwnReplies) {
  std::vector<std::jthread> callers(48);  // More than the channel keeps connections for.
  for (size_t caller = 0; caller < callers.size(); ++caller) {
    callers[caller] = std::jthread([this, caller] {
      for (int i = 0; i < 20; ++i) EXPECT_TRUE(Echoes(fmt::format("{} {}", caller, i)));
    });
  }
}

TEST_F(SocketTest, CancellingACallCancelsItsHandler) {
  {
    const CancelScope scope([this] { return hanging == 1; });
    EXPECT_TRUE(FailsWith(channel->Call(kHang, {}), Code::kInterrupted));
  }
  EXPECT_TRUE(Eventually([this] { return hanging == 0; }));
  EXPECT_TRUE(Echoes("next"));
}

TEST_F(SocketTest, StoppingTheServerEndsItsCalls) {
  auto call = std::async(std::launch::async, [this] { return channel->Call(kHang, {}); });
  ASSERT_TRUE(Eventually([this] { return hanging == 1; }));
  EXPECT_TRUE(Echoes("not held up"));
  server.reset();
  EXPECT_EQ(hanging, 0);
  EXPECT_TRUE(FailsWith(call.get(), Code::kUnreachable));
  EXPECT_TRUE(FailsWith(channel->Call(kEcho, {}), Code::kUnreachable));
  EXPECT_TRUE(FailsWith(Connect(path), Code::kUnreachable));
}

TEST_F(SocketTest, TheFirstCallAfterARestartWorks) {
  ASSERT_TRUE(Echoes("before"));
  server.reset();
  server = Must(Listen(path, dispatcher));
  EXPECT_TRUE(Echoes("after"));
}

TEST_F(SocketTest, ListeningReplacesOnlyADeadSocket) {
  EXPECT_TRUE(FailsWith(Listen(path, dispatcher), Code::kExists));
  EXPECT_TRUE(Echoes("undisturbed"));

  const std::string file = directory.path() + "/file";
  std::ofstream(file) << "precious";
  EXPECT_TRUE(FailsWith(Listen(file, dispatcher), Code::kExists));

  const std::string dead = directory.path() + "/dead";
  Must(ListenUnix(dead));
  EXPECT_TRUE(FailsWith(Connect(dead), Code::kUnreachable));
  EXPECT_TRUE(Listen(dead, dispatcher));
}

TEST_F(SocketTest, ServesAtAPathLongerThanAnAddress) {
  const std::string deep = directory.path() + "/" + std::string(200, 'd');
  EXPECT_TRUE(FailsWith(Connect(deep + "/socket"), Code::kUnreachable));
  std::filesystem::create_directory(deep);
  server = Must(Listen(deep + "/socket", dispatcher));
  channel = Must(Connect(deep + "/socket"));
  EXPECT_TRUE(Echoes("deep"));
}

TEST_F(SocketTest, AForkedChildUsesConnectionsOfItsOwn) {
  ASSERT_TRUE(Echoes("parent"));
  EXPECT_TRUE(InChild([this] {
    const bool echoed = Echoes("child");
    channel.reset();
    return echoed;
  }));
  // A call abandoned on the parent's connection would leave its handler deaf to the parent.
  EXPECT_TRUE(InChild([this] {
    const auto abandon = [] {
      _exit(0);
      return true;
    };
    const CancelScope scope(abandon);
    return channel->Call(kHang, {}).has_value();
  }));
  const Instant deadline = Now() + 30s;
  const CancelScope scope([deadline] { return Now() > deadline; });
  EXPECT_TRUE(Echoes("parent again"));
}

TEST_F(SocketTest, AnotherUserIsTurnedAway) {
  if (geteuid() != 0) GTEST_SKIP() << "becoming another user needs root";
  static constexpr uid_t kNobody = 65534;
  ASSERT_EQ(chmod(directory.path().c_str(), 0755), 0);
  EXPECT_TRUE(InChild([this] { return setuid(kNobody) == 0 && Is(Connect(path), Code::kDenied); }));

  // The server does not rely on the socket's mode.
  ASSERT_EQ(chmod(path.c_str(), 0666), 0);
  EXPECT_TRUE(InChild([this] {
    if (setuid(kNobody) != 0) return false;
    const auto refusal = Connection(Must(ConnectUnix(path))).ReceiveHead();
    return refusal && refusal->header.error_code() == static_cast<uint32_t>(Code::kDenied);
  }));
}

}  // namespace
}  // namespace pcache::rpc
