#include "rpc/handshake.h"

#include <future>

#include "base/text.h"
#include "rpc/relay.h"
#include "rpc/test_service.h"

namespace pcache::rpc {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

pb::Hello HelloOf(uint32_t protocol, const std::string& release) {
  pb::Hello hello;
  hello.set_oldest_protocol(protocol);
  hello.set_newest_protocol(protocol);
  hello.set_release(release);
  hello.set_cluster("alpha");
  hello.set_nonce(std::string(32, 'n'));
  return hello;
}

template <typename Parsed>
Parsed NextMessage(Connection& connection) {
  Parsed parsed;
  EXPECT_TRUE(Must(connection.ReceiveHead()).ParseInto(parsed));
  return parsed;
}

Status NextVerdict(Connection& connection) {
  return ErrorIn(Must(connection.ReceiveHead()).header);
}

// A call to a server whose part the test plays.
struct CallToImpostor {
  explicit CallToImpostor(const DialOptions& dial)
      : outcome(std::async(std::launch::async,
                           [=, this] { return Dial({listener.address}, dial)->Call(kEcho, {}); })) {
  }

  const TcpListener listener = Must(ListenTcp("127.0.0.1:0", false));
  std::future<Result<pb::Blob>> outcome;
  Connection client{AcceptFrom(listener)};
};

TEST_F(NetworkTest, OnlyTheRightSecretGetsIn) {
  EXPECT_TRUE(Echoes("right"));
  for (const std::string& way : {address, path}) {
    for (const char* wrong : {"the secret of cluster alphb", ""}) {
      const auto refused = Dial({way}, {.credential = {.secret = wrong}})->Call(kEcho, {});
      ASSERT_TRUE(FailsWith(refused, Code::kDenied));
      EXPECT_THAT(refused.error().message, AllOf(HasSubstr(way), HasSubstr("'alpha'")));
    }
  }
  EXPECT_EQ(echoes, 1);
}

TEST_F(NetworkTest, AKeyIsKnownToHandlersAndKeptFromClosedMethods) {
  dial.credential = {"team-a", SecretOfKey(serve.secret, "team-a")};
  channel = Dial({address}, dial);
  Payload payload{.link = 7};
  EXPECT_EQ(Must(channel->Call(kDescribeCaller, {}, payload)).key(),
            "key=team-a link=7 descriptors=false here=true");
  EXPECT_EQ(Must(Dial({path}, dial)->Call(kDescribeCaller, {})).key(),
            "key=team-a link=0 descriptors=true here=true");
  EXPECT_TRUE(FailsWith(channel->Call(kEcho, {}), Code::kDenied));
  EXPECT_EQ(echoes, 0);
}

TEST_F(NetworkTest, AKeysSecretOpensNoOtherName) {
  for (const char* name : {"team-b", ""}) {
    dial.credential = {name, SecretOfKey(serve.secret, "team-a")};
    EXPECT_TRUE(FailsWith(Dial({address}, dial)->Call(kDescribeCaller, {}), Code::kDenied));
  }
}

TEST_F(NetworkTest, AnotherClusterIsRefusedByName) {
  dial.cluster = "beta";
  const auto refused = Dial({address}, dial)->Call(kEcho, {});
  ASSERT_TRUE(FailsWith(refused, Code::kUnsupported));
  EXPECT_THAT(refused.error().message, AllOf(HasSubstr("'alpha'"), HasSubstr("'beta'")));

  // The server does not leave it to the client.
  Connection raw(Must(ConnectTcp(address, {})));
  pb::Hello hello = HelloOf(kNewestProtocol, "0.1.0");
  hello.set_cluster("beta");
  Must(raw.Send({}, &hello));
  NextMessage<pb::Hello>(raw);
  EXPECT_THAT(NextVerdict(raw).error().message, AllOf(HasSubstr("'alpha'"), HasSubstr("'beta'")));

  dial.cluster = "";
  EXPECT_TRUE(Dial({address}, dial)->Call(kEcho, {}));
}

TEST_F(NetworkTest, AnIncompatibleVersionIsRefusedByNameAtBothEnds) {
  const pb::Hello future = HelloOf(kNewestProtocol + 1, "9.8.7");
  Connection raw(Must(ConnectTcp(address, {})));
  Must(raw.Send({}, &future));
  const std::string release = NextMessage<pb::Hello>(raw).release();
  const auto names_both = AllOf(HasSubstr("PCache 9.8.7"), HasSubstr("PCache " + release + " "));
  const Status verdict = NextVerdict(raw);
  ASSERT_TRUE(FailsWith(verdict, Code::kUnsupported));
  EXPECT_THAT(verdict.error().message, names_both);

  CallToImpostor call(dial);
  Must(call.client.Send({}, &future));
  const auto refused = call.outcome.get();
  ASSERT_TRUE(FailsWith(refused, Code::kUnsupported));
  EXPECT_THAT(refused.error().message, names_both);
}

TEST_F(NetworkTest, NoSecretCrossesTheWireAndUnderTlsNothingElseDoes) {
  const std::string key_secret = SecretOfKey(serve.secret, "team-a");
  const std::string data = testing::RandomBytes(64, 2);
  for (const bool tls : {false, true}) {
    serve.tls = tls;
    RestartServer();
    Relay relay(address);
    std::string room(data.size(), '\0');
    Payload payload{.request = AsBytes(data), .reply = AsBuffer(room)};
    Must(Dial({relay.address()}, dial)->Call(kEcho, Saying("a file's name"), payload));
    Must(Dial({relay.address()}, {.credential = {"team-a", key_secret}, .silence = dial.silence})
             ->Call(kDescribeCaller, {}));
    for (const auto direction : {Relay::kToServer, Relay::kToClient}) {
      const std::string seen = relay.Recorded(direction);
      EXPECT_FALSE(seen.contains(serve.secret) || seen.contains(key_secret));
      EXPECT_FALSE(Hex(seen).contains(key_secret));
      EXPECT_EQ(seen.contains(data), !tls);
      EXPECT_EQ(seen.contains("a file's name"), !tls);
      EXPECT_EQ(seen.contains("team-a"), !tls);
    }
  }
}

TEST_F(NetworkTest, AReplayedHandshakeIsRefusedAtBothEnds) {
  Relay relay(address);
  Must(Dial({relay.address()}, dial)->Call(kEcho, {}));

  Connection raw(Must(ConnectTcp(address, {})));
  SendRaw(raw, relay.Recorded(Relay::kToServer));
  NextMessage<pb::Hello>(raw);
  const FrameHead answer = Must(raw.ReceiveHead());
  EXPECT_TRUE(FailsWith(ErrorIn(answer.header), Code::kDenied));
  EXPECT_EQ(answer.message, "");  // No proof for a stranger to guess the secret from.
  EXPECT_EQ(echoes, 1);

  CallToImpostor call(dial);
  SendRaw(call.client, relay.Recorded(Relay::kToClient));
  EXPECT_TRUE(FailsWith(call.outcome.get(), Code::kDenied));
}

TEST_F(NetworkTest, AServerCannotHandBackTheClientsOwnProof) {
  CallToImpostor call(dial);
  const auto hello = NextMessage<pb::Hello>(call.client);
  Must(call.client.Send({}, &hello));
  const auto proof = NextMessage<pb::Proof>(call.client);
  Must(call.client.Send({}, &proof));
  EXPECT_TRUE(FailsWith(call.outcome.get(), Code::kDenied));
}

TEST_F(NetworkTest, AStrangersErrorIsNotTakenForAnAnswer) {
  CallToImpostor call(dial);
  Must(call.client.Send(HeaderOfError({Code::kNotFound, "no such file"}, pb::FrameHeader::REPLY)));
  EXPECT_TRUE(FailsWith(call.outcome.get(), Code::kUnreachable));
}

TEST_F(NetworkTest, TlsCannotBeStrippedOrSplitOnTheWay) {
  serve.tls = true;
  RestartServer();
  for (const bool strip : {true, false}) {
    CallToImpostor call(dial);
    Connection onward(Must(ConnectTcp(address, {})));
    auto hello = NextMessage<pb::Hello>(call.client);
    Must(onward.Send({}, &hello));
    hello = NextMessage<pb::Hello>(onward);
    hello.set_tls(!strip);
    Must(call.client.Send({}, &hello));
    if (!strip) Must(call.client.stream().StartTls(Must(TlsContext::ForServer())));
    Must(onward.stream().StartTls(Must(TlsContext::ForClient())));
    const auto proof = NextMessage<pb::Proof>(call.client);
    Must(onward.Send({}, &proof));
    EXPECT_TRUE(FailsWith(NextVerdict(onward), Code::kDenied));
  }
}

TEST_F(NetworkTest, AClientCanInsistOnTls) {
  dial.require_tls = true;
  Restart();
  const auto refused = channel->Call(kEcho, {});
  ASSERT_TRUE(FailsWith(refused, Code::kUnsupported));
  EXPECT_THAT(refused.error().message, HasSubstr("TLS"));
  EXPECT_TRUE(Dial({path}, dial)->Call(kEcho, {}));  // No network is involved.
  serve.tls = true;
  RestartServer();
  EXPECT_TRUE(Echoes("in private"));
}

TEST_F(NetworkTest, NoCallRunsBeforeTheHandshakeEnds) {
  EXPECT_TRUE(FailsWith(Must(Connect(path))->Call(kEcho, {}), Code::kDenied));
  pb::FrameHeader call;
  call.set_method(kEcho.id);
  for (const bool after_hello : {false, true}) {
    Connection raw(Must(ConnectTcp(address, {})));
    if (after_hello) {
      const pb::Hello hello = HelloOf(kNewestProtocol, "0.1.0");
      Must(raw.Send({}, &hello));
      NextMessage<pb::Hello>(raw);
    }
    Must(raw.Send(call));
    EXPECT_TRUE(FailsWith(NextVerdict(raw), Code::kDenied));
    EXPECT_TRUE(FailsWith(raw.ReceiveHead(), Code::kUnreachable));
  }
  EXPECT_EQ(echoes, 0);
}

TEST_F(NetworkTest, AStrangerMaySendOnlyALittle) {
  const pb::Blob long_message = Saying(std::string(kHandshakeLimits.message, 'x'));
  Connection wordy(Must(ConnectTcp(address, {})));
  Must(wordy.Send({}, &long_message));
  EXPECT_TRUE(FailsWith(NextVerdict(wordy), Code::kTooLarge));
  Connection laden(Must(ConnectTcp(address, {})));
  Must(laden.Send({}, nullptr, AsBytes("x")));
  EXPECT_TRUE(FailsWith(NextVerdict(laden), Code::kTooLarge));
}

TEST_F(NetworkTest, IdleStrangersMakeWayAndAreSentOff) {
  ASSERT_TRUE(Echoes("before"));
  std::list<Connection> strangers;
  for (int i = 0; i < 300; ++i) {
    strangers.emplace_back(Must(ConnectTcp(address, {})), Patience{.silence = 30s});
  }
  EXPECT_TRUE(Dial({address}, dial)->Call(kEcho, {}));
  // The first is dropped without a word, for room; the last is told that its time is up.
  EXPECT_TRUE(FailsWith(strangers.front().ReceiveHead(), Code::kUnreachable));
  EXPECT_THAT(NextVerdict(strangers.back()).error().message, HasSubstr("handshake took"));
  EXPECT_TRUE(Echoes("after"));
}

}  // namespace
}  // namespace pcache::rpc
