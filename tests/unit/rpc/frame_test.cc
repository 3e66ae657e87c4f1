#include "rpc/frame.h"

#include <sys/socket.h>

#include "rpc/test_service.h"
#include "rpc/unix_socket.h"

namespace pcache::rpc {
namespace {

// Spelled out from docs/formats/wire.md, so that a change of format fails here.
std::string FramePrefix(uint32_t header, uint32_t message, uint32_t payload) {
  std::string bytes = "PCR\x01";
  for (const uint32_t size : {header, message, payload}) {
    for (int shift = 0; shift < 32; shift += 8) bytes += static_cast<char>(size >> shift);
  }
  return bytes;
}

TEST_F(SocketTest, AFrameMayArriveAByteAtATime) {
  Connection raw(Must(ConnectUnix(path)));
  for (const char byte : FramePrefix(4, 4, 3) + "\x08\x01\x10\x08" + "\x22\x02hi" + "abc") {
    SendRaw(raw, {&byte, 1});
    std::this_thread::sleep_for(1ms);
  }
  const std::string expected = FramePrefix(0, 4, 3) + "\x22\x02hi" + "abc";
  std::string reply(expected.size(), '\0');
  Must(raw.ReceivePayload(AsBuffer(reply)));
  EXPECT_EQ(reply, expected);
}

TEST_F(SocketTest, ABadFrameClosesOnlyItsConnection) {
  const std::vector<std::pair<std::string, Code>> cases = {
      {"GET / HTTP/1.1\r\n", Code::kInvalid},
      {"PCR\x02" + std::string(12, '\0'), Code::kUnsupported},
      {FramePrefix(kMaxHeaderBytes + 1, 0, 0), Code::kTooLarge},
      {FramePrefix(0, kMaxMessageBytes + 1, 0), Code::kTooLarge},
      {FramePrefix(0, 0, kMaxPayloadBytes + 1), Code::kTooLarge},
      {FramePrefix(UINT32_MAX, UINT32_MAX, UINT32_MAX), Code::kTooLarge},
      {FramePrefix(6, 0, 0) + "\x10\xff\xff\xff\xff\x0f", Code::kTooLarge},  // 4 GiB of room.
      {FramePrefix(2, 0, 0) + "\xff\xff", Code::kInvalid},
  };
  for (const auto& [frame, code] : cases) {
    SCOPED_TRACE(::testing::PrintToString(frame));
    Connection raw(Must(ConnectUnix(path)));
    SendRaw(raw, frame);
    EXPECT_EQ(Must(raw.ReceiveHead()).header.error_code(), static_cast<uint32_t>(code));
    EXPECT_TRUE(FailsWith(raw.ReceiveHead(), Code::kUnreachable));
    EXPECT_TRUE(Echoes("others go on"));
  }
}

TEST_F(SocketTest, AMalformedMessageIsAnsweredWithAnError) {
  Connection raw(Must(ConnectUnix(path)));
  SendRaw(raw, FramePrefix(2, 2, 0) + "\x08\x01" + "\xff\xff");
  EXPECT_EQ(Must(raw.ReceiveHead()).header.error_code(), static_cast<int>(Code::kInvalid));
}

TEST_F(SocketTest, HalfAFrameHoldsUpNeitherOthersNorShutdown) {
  Connection raw(Must(ConnectUnix(path)));
  SendRaw(raw, FramePrefix(0, 100, 0) + "short");
  EXPECT_TRUE(Echoes("others go on"));
  server.reset();
  // This would raise SIGPIPE, were it allowed to.
  EXPECT_TRUE(FailsWith(raw.Send({}), Code::kUnreachable));
}

TEST_F(SocketTest, AReplyCannotOverrunTheCallersRoom) {
  const std::string fake = directory.path() + "/fake";
  const UniqueFd listener = Must(ListenUnix(fake));
  channel = Must(Connect(fake));
  Connection accepted(UniqueFd(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK)));
  const std::jthread liar([&] {
    Must(accepted.ReceiveHead());
    SendRaw(accepted, FramePrefix(0, 0, 5) + "12345");
  });
  std::string room = "....!";
  Payload payload{.reply = AsBuffer(room).first(4)};
  EXPECT_TRUE(FailsWith(channel->Call(kEcho, {}, payload), Code::kInvalid));
  EXPECT_EQ(room, "....!");
}

}  // namespace
}  // namespace pcache::rpc
