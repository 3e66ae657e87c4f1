#include <csignal>
#include <future>

#include "rpc/handshake.h"
#include "rpc/relay.h"
#include "rpc/test_service.h"

namespace pcache::rpc {
namespace {

// The bytes that came back.
Result<std::string> EchoPayload(Channel& channel, const std::string& bytes) {
  std::string room(bytes.size(), '\0');
  Payload payload{.request = AsBytes(bytes), .reply = AsBuffer(room)};
  PCACHE_TRY(channel.Call(kEcho, Saying("message"), payload));
  room.resize(payload.reply_size);
  return room;
}

TEST(Address, IsNormalisedOrRefused) {
  EXPECT_EQ(Must(NormaliseAddress("gpu-01.example")), "gpu-01.example:7473");
  EXPECT_EQ(Must(NormaliseAddress("10.0.0.1:080")), "10.0.0.1:80");
  EXPECT_EQ(Must(NormaliseAddress("[::1]")), "[::1]:7473");
  EXPECT_EQ(Must(NormaliseAddress("[fe80::1%eth0]:0")), "[fe80::1%eth0]:0");
  for (const char* bad : {"", ":1", "a:", "a:65536", "a:-1", "a:1x", "::1", "[::1", "[::1]1",
                          "[a]:1", "a b", "a,b", "/socket", "tcp://a:1"}) {
    EXPECT_TRUE(FailsWith(NormaliseAddress(bad), Code::kInvalid)) << bad;
  }
}

TEST_F(NetworkTest, CarriesPayloadsOfEverySizeWithAndWithoutTls) {
  const std::string bytes = testing::RandomBytes(kMaxPayloadBytes, 3);
  for (const bool tls : {false, true}) {
    serve.tls = tls;
    Restart();
    for (const size_t edge : {kKiB, 8 * kKiB, 64 * kKiB, 256 * kKiB, kMaxPayloadBytes - 1}) {
      for (const size_t size : {edge - 1, edge, edge + 1}) {
        const std::string sent = bytes.substr(bytes.size() - size);
        EXPECT_TRUE(Must(EchoPayload(*channel, sent)) == sent) << size;
      }
    }
    EXPECT_TRUE(Echoes(bytes.substr(0, kMiB)));
  }
}

TEST_F(NetworkTest, DescriptorsPassOnlyOnTheUnixSocketWhichIsPreferred) {
  Payload payload;
  Must(Dial({address, path}, dial)->Call(kLendFile, Saying("lent"), payload));
  EXPECT_TRUE(payload.descriptor);
  Must(Dial({address, path + ".gone"}, dial)->Call(kLendFile, Saying("lent"), payload));
  EXPECT_FALSE(payload.descriptor);
}

TEST_F(NetworkTest, ServesIpv6AndHostNames) {
  const std::string port = address.substr(address.find(':'));
  EXPECT_TRUE(Dial({"localhost" + port}, dial)->Call(kEcho, {}));
  auto listeners = Bind({"[::1]:0"}, "");
  if (!listeners) GTEST_SKIP() << "this machine has no IPv6: " << listeners.error().message;
  channel = Dial((*listeners)->addresses(), dial);
  server = Must(Serve(*std::move(listeners), serve, dispatcher));
  EXPECT_EQ(Must(channel->Call(kDescribeCaller, {})).key(),
            "key= link=0 descriptors=false here=true");
}

TEST_F(NetworkTest, APortInUseIsRefused) {
  EXPECT_TRUE(FailsWith(Bind({address}, ""), Code::kExists));
  EXPECT_TRUE(Echoes("undisturbed"));
}

TEST_F(NetworkTest, AFlippedBitAnywhereInAFrameFailsOnlyThatCall) {
  const std::string bytes = "payload";
  Relay relay(address);
  channel = Dial({relay.address()}, dial);
  for (const auto direction : {Relay::kToServer, Relay::kToClient}) {
    // With the three checksums. Only a request has a header here.
    const size_t frame_bytes = 16 + 4 + Saying("message").ByteSizeLong() + 4 + bytes.size() + 4 +
                               (direction == Relay::kToServer ? 4 : 0);
    for (size_t at = 0; at < frame_bytes; ++at) {
      ASSERT_EQ(Must(EchoPayload(*channel, bytes)), bytes);
      const int ran = echoes;
      relay.FlipBit(direction, at);
      EXPECT_TRUE(FailsWith(EchoPayload(*channel, bytes), Code::kUnreachable)) << at;
      EXPECT_TRUE(direction == Relay::kToClient || echoes == ran);
    }
  }
}

TEST_F(NetworkTest, AFlippedBitInALongPayloadIsCaughtWithAndWithoutTls) {
  const std::string bytes = testing::RandomBytes(kMiB, 4);
  for (const bool tls : {false, true}) {
    serve.tls = tls;
    RestartServer();
    Relay relay(address);
    channel = Dial({relay.address()}, dial);
    for (const auto direction : {Relay::kToServer, Relay::kToClient}) {
      ASSERT_TRUE(Echoes("connected"));
      const int connections = relay.connections();
      relay.FlipBit(direction, bytes.size() / 3);
      const auto echoed = EchoPayload(*channel, bytes);
      // TLS can refuse a request while it is still being sent, which is then safe to send again.
      if (echoed && tls && direction == Relay::kToServer) {
        EXPECT_TRUE(*echoed == bytes);
        EXPECT_EQ(relay.connections(), connections + 1);
      } else {
        EXPECT_TRUE(FailsWith(echoed, Code::kUnreachable));
      }
    }
  }
}

TEST_F(NetworkTest, ABadFrameAfterTheHandshakeClosesOnlyItsConnection) {
  ASSERT_TRUE(Echoes("before"));
  pb::FrameHeader greedy;
  greedy.set_reply_room(kMaxPayloadBytes + 1);
  for (const Code code : {Code::kUnreachable, Code::kTooLarge}) {
    Connection raw(Must(ConnectTcp(address, {})));
    Must(HandshakeAsClient(raw, dial));
    if (code == Code::kTooLarge) Must(raw.Send(greedy));
    if (code == Code::kUnreachable) SendRaw(raw, "GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    EXPECT_TRUE(FailsWith(ErrorIn(Must(raw.ReceiveHead()).header), code));
    EXPECT_TRUE(FailsWith(raw.ReceiveHead(), Code::kUnreachable));
  }
  EXPECT_FALSE(ConnectionHasClosed());
  EXPECT_TRUE(Echoes("after"));
}

TEST_F(NetworkTest, ALongCallIsKeptAliveUntilTheServerFallsSilent) {
  dial.silence = 1500ms;
  serve.tls = true;
  RestartServer();
  Relay relay(address);
  channel = Dial({relay.address()}, dial);
  auto call = std::async(std::launch::async, [this] { return channel->Call(kHang, {}); });
  EXPECT_EQ(call.wait_for(2 * dial.silence), std::future_status::timeout);
  relay.frozen = 1;
  EXPECT_TRUE(FailsWith(call.get(), Code::kUnreachable));
  relay.frozen = 0;
  EXPECT_TRUE(Eventually([this] { return hanging == 0; }));
}

TEST_F(NetworkTest, SilenceEndsAHandshakeOrASend) {
  dial.silence = 1s;
  const std::unique_ptr<Listeners> mute = Must(Bind({"127.0.0.1:0"}, ""));
  EXPECT_TRUE(FailsWith(Dial(mute->addresses(), dial)->Call(kEcho, {}), Code::kUnreachable));

  Relay relay(address);
  channel = Dial({relay.address()}, dial);
  ASSERT_TRUE(Eventually([this] { return Echoes("connected"); }));
  relay.frozen = relay.connections();
  EXPECT_TRUE(
      FailsWith(EchoPayload(*channel, std::string(kMaxPayloadBytes, 'x')), Code::kUnreachable));
}

TEST_F(NetworkTest, AConnectionMayStallWhileOthersToTheServerMove) {
  dial.silence = 1s;
  Relay relay(address);
  channel = Dial({relay.address()}, dial);
  auto stalled = std::async(std::launch::async, [this] { return channel->Call(kHang, {}); });
  ASSERT_TRUE(Eventually([this] { return hanging == 1; }));
  relay.frozen = 1;
  for (const Instant until = Now() + 2 * dial.silence; Now() < until;) {
    ASSERT_TRUE(Echoes("moving"));
    ASSERT_EQ(stalled.wait_for(50ms), std::future_status::timeout);
  }
  EXPECT_TRUE(FailsWith(stalled.get(), Code::kUnreachable));
}

TEST_F(NetworkTest, ASlowLinkIsNotSilence) {
  dial.silence = 1s;
  Relay relay(address);
  channel = Dial({relay.address()}, dial);
  relay.pause = 10ms;
  // The send returns long before the last of these has left the socket.
  const std::string bytes(3 * kMiB, 'x');
  Payload payload{.request = AsBytes(bytes)};
  Must(channel->Call(kEcho, {}, payload));
}

TEST_F(NetworkTest, APausedClientDoesNotBlameTheServer) {
  dial.silence = 1s;
  Relay relay(address);
  relay.frozen = 1;
  // A sanitizer's allocator does not survive a fork while the relay's thread is starting.
  std::this_thread::sleep_for(200ms);
  const pid_t child = fork();
  if (child == 0) _exit(Dial({relay.address()}, dial)->Call(kEcho, {}) ? 0 : 1);
  EXPECT_TRUE(Eventually([&] { return relay.connections() == 1; }));
  kill(child, SIGSTOP);
  std::this_thread::sleep_for(dial.silence * 3 / 2);
  kill(child, SIGCONT);
  std::this_thread::sleep_for(3 * kCancelPollInterval);
  relay.frozen = 0;
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST_F(NetworkTest, OneFailureDiscardsEveryIdleConnection) {
  dial.silence = 1s;
  Relay relay(address);
  channel = Dial({relay.address()}, dial);
  {
    // A second call while the first is waiting leaves two connections idle.
    relay.frozen = 1;
    auto first = std::async(std::launch::async, [this] { return Echoes("first"); });
    ASSERT_TRUE(Eventually([&] { return relay.connections() == 1; }));
    EXPECT_TRUE(Echoes("second"));
    relay.frozen = 0;
    EXPECT_TRUE(first.get());
  }
  relay.frozen = 2;
  EXPECT_FALSE(Echoes("lost"));
  EXPECT_TRUE(Echoes("on a new connection"));
}

TEST_F(NetworkTest, CallsSpreadOverAddressesAndPassOverADeadOne) {
  Relay first(address);
  auto second = std::make_unique<Relay>(address);
  channel = Dial({first.address(), second->address()}, dial);
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(Echoes("both"));
  EXPECT_EQ(first.connections(), 1);
  EXPECT_EQ(second->connections(), 1);
  second.reset();
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(Echoes("one"));
}

TEST_F(NetworkTest, ASilentAddressRestsAndIsTriedAgain) {
  dial.silence = 1s;
  Relay silent(address);
  silent.frozen = INT_MAX;
  channel = Dial({silent.address(), address}, dial);
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(Echoes("around it"));
  EXPECT_LT(silent.connections(), 4);
  silent.frozen = 0;
  EXPECT_TRUE(Eventually(
      [&] { return Echoes("through") && silent.Recorded(Relay::kToClient).contains("through"); }));
}

TEST_F(NetworkTest, TheFirstCallAfterARestartOnTheSamePortWorks) {
  ASSERT_TRUE(Echoes("before"));
  RestartServer();
  EXPECT_TRUE(Echoes("after"));
  server.reset();
  EXPECT_TRUE(FailsWith(channel->Call(kEcho, {}), Code::kUnreachable));
  RestartServer();
  EXPECT_TRUE(Echoes("again"));
}

TEST_F(NetworkTest, ACallThatCrossesTheCloseOfAnIdleConnectionRunsOnce) {
  serve.idle_limit = 500ms;
  RestartServer();
  Relay relay(address);
  channel = Dial({relay.address()}, dial);
  ASSERT_TRUE(Echoes("first"));
  relay.frozen = 1;
  ASSERT_TRUE(Eventually([this] { return ConnectionHasClosed(); }));
  auto call = std::async(std::launch::async, [this] { return Echoes("second"); });
  call.wait_for(200ms);
  relay.frozen = 0;
  EXPECT_TRUE(call.get());
  EXPECT_EQ(echoes, 2);
}

TEST_F(NetworkTest, ACallWaitsForBuffersWithoutLookingSilent) {
  serve.buffer_bytes = 2 * kMiB;
  dial.silence = 1500ms;
  Restart();
  std::atomic<bool> release = false;
  const std::jthread holder([&] {
    const CancelScope scope([&] { return release.load(); });
    std::string room(kMiB, '\0');
    Payload payload{.reply = AsBuffer(room)};
    EXPECT_TRUE(FailsWith(channel->Call(kHang, {}, payload), Code::kInterrupted));
  });
  EXPECT_TRUE(Eventually([this] { return hanging == 1; }));
  const std::string bytes = testing::RandomBytes(kMaxPayloadBytes, 5);
  auto waiter =
      std::async(std::launch::async, [&] { return EchoPayload(*Dial({address}, dial), bytes); });
  EXPECT_EQ(waiter.wait_for(dial.silence * 3 / 2), std::future_status::timeout);
  EXPECT_TRUE(Echoes("no payload, no wait"));
  release = true;
  EXPECT_TRUE(Must(waiter.get()) == bytes);
}

TEST_F(NetworkTest, AForkedChildLeavesItsParentsTlsConnectionAlone) {
  serve.tls = true;
  Restart();
  ASSERT_TRUE(Echoes("parent"));
  EXPECT_TRUE(InChild([this] {
    const bool described = channel->Call(kDescribeCaller, {}).has_value();
    channel.reset();
    return described;
  }));
  EXPECT_FALSE(ConnectionHasClosed());
  EXPECT_TRUE(Echoes("parent again"));
  channel.reset();
  EXPECT_TRUE(Eventually([this] { return ConnectionHasClosed(); }));
}

}  // namespace
}  // namespace pcache::rpc
