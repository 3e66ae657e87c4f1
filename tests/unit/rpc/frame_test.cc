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

void SendRaw(int socket, std::string_view bytes) {
  ASSERT_EQ(send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL), bytes.size());
}

TEST_F(SocketTest, AFrameMayArriveAByteAtATime) {
  const UniqueFd raw = Must(ConnectUnix(path));
  for (const char byte : FramePrefix(4, 4, 3) + "\x08\x01\x10\x08" + "\x22\x02hi" + "abc") {
    SendRaw(raw.get(), {&byte, 1});
    std::this_thread::sleep_for(1ms);
  }
  const std::string expected = FramePrefix(0, 4, 3) + "\x22\x02hi" + "abc";
  std::string reply(expected.size(), '\0');
  Must(ReceivePayload(raw.get(), AsBuffer(reply)));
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
    const UniqueFd raw = Must(ConnectUnix(path));
    SendRaw(raw.get(), frame);
    EXPECT_EQ(Must(ReceiveHead(raw.get())).header.error_code(), static_cast<uint32_t>(code));
    EXPECT_TRUE(FailsWith(ReceiveHead(raw.get()), Code::kUnavailable));
    EXPECT_TRUE(Echoes("others go on"));
  }
}

TEST_F(SocketTest, AMalformedMessageIsAnsweredWithAnError) {
  const UniqueFd raw = Must(ConnectUnix(path));
  SendRaw(raw.get(), FramePrefix(2, 2, 0) + "\x08\x01" + "\xff\xff");
  EXPECT_EQ(Must(ReceiveHead(raw.get())).header.error_code(), static_cast<int>(Code::kInvalid));
}

TEST_F(SocketTest, HalfAFrameHoldsUpNeitherOthersNorShutdown) {
  const UniqueFd raw = Must(ConnectUnix(path));
  SendRaw(raw.get(), FramePrefix(0, 100, 0) + "short");
  EXPECT_TRUE(Echoes("others go on"));
  server.reset();
  // This would raise SIGPIPE, were it allowed to.
  EXPECT_TRUE(FailsWith(SendFrame(raw.get(), {}, "late", {}), Code::kUnavailable));
}

TEST_F(SocketTest, AReplyCannotOverrunTheCallersRoom) {
  const std::string fake = directory.path() + "/fake";
  const UniqueFd listener = Must(ListenUnix(fake));
  channel = Must(Connect(fake));
  const UniqueFd accepted(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK));
  const std::jthread liar([&] {
    Must(ReceiveHead(accepted.get()));
    SendRaw(accepted.get(), FramePrefix(0, 0, 5) + "12345");
  });
  std::string room = "....!";
  Payload payload{.reply = AsBuffer(room).first(4)};
  EXPECT_TRUE(FailsWith(channel->Call(kEcho, {}, payload), Code::kInvalid));
  EXPECT_EQ(room, "....!");
}

}  // namespace
}  // namespace pcache::rpc
