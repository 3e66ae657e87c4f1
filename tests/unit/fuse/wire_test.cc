#include <fcntl.h>
#include <sys/socket.h>

#include <atomic>
#include <fstream>

#include "base/cancel.h"
#include "fuse/fake_kernel.h"
#include "fuse/wire/handshake.h"
#include "fuse/wire/server.h"
#include "support/results.h"
#include "support/scratch.h"

namespace pcache::fuse {
namespace {

using testing::Eventually;
using testing::FailsWith;
using testing::Must;

Result<Handshake> NegotiateWith(uint32_t minor, uint64_t flags, size_t bytes, bool passthrough) {
  const fuse_init_in in{.major = 7,
                        .minor = minor,
                        .flags = static_cast<uint32_t>(flags),
                        .flags2 = static_cast<uint32_t>(flags >> 32)};
  std::string message =
      Encode({.opcode = FUSE_INIT}, std::string(AsText(BytesOf(in)).substr(0, bytes)));
  return Negotiate(Must(Request::Parse(AsBuffer(message), message.size())), passthrough);
}

TEST(Handshake, TakesOnlyWhatBothSidesWant) {
  const Handshake modern = Must(NegotiateWith(45, ~0ULL, sizeof(fuse_init_in), true));
  EXPECT_TRUE(modern.features.passthrough && modern.features.map_direct_files &&
              modern.features.expire_entries && modern.features.prune);
  EXPECT_EQ(modern.reply.flags & (FUSE_WRITEBACK_CACHE | FUSE_NO_OPEN_SUPPORT), 0);

  const Handshake declined = Must(NegotiateWith(45, ~0ULL, sizeof(fuse_init_in), false));
  EXPECT_FALSE(declined.features.passthrough);
  EXPECT_EQ(declined.reply.max_stack_depth, 0);
}

TEST(Handshake, AcceptsTheShortInitOfLinux5AndRefusesOlderKernels) {
  const Handshake old = Must(NegotiateWith(31, FUSE_ASYNC_READ | FUSE_MAX_PAGES, 16, true));
  EXPECT_EQ(old.reply.flags, FUSE_ASYNC_READ | FUSE_MAX_PAGES);
  EXPECT_FALSE(old.features.passthrough || old.features.map_direct_files ||
               old.features.expire_entries || old.features.prune);
  EXPECT_TRUE(FailsWith(NegotiateWith(26, 0, 16, true), Code::kUnsupported));
  EXPECT_TRUE(FailsWith(NegotiateWith(31, 0, 8, true), Code::kInvalid));
}

TEST(Errno, TroubleIsNeverMistakenForAbsence) {
  for (const Code code : {Code::kUnavailable, Code::kUnreachable, Code::kLeaseExpired,
                          Code::kCorrupt, Code::kNotCached, static_cast<Code>(200)}) {
    EXPECT_EQ(ErrnoOf(code), EIO);
  }
}

TEST(Linger, PollsEverLessOftenWhileItIsWastedAndAlwaysWhileItPays) {
  Linger linger;
  const auto polls_in_1000 = [&](bool paid_off) {
    int polls = 0;
    for (int turn = 0; turn < 1000; ++turn) {
      if (!linger.Begin()) continue;
      EXPECT_FALSE(linger.Begin());
      linger.End(paid_off);
      ++polls;
    }
    return polls;
  };
  EXPECT_LT(polls_in_1000(false), 20);
  EXPECT_GT(polls_in_1000(true), 700);
  EXPECT_EQ(polls_in_1000(true), 1000);
}

// A packet socket stands in for /dev/fuse: it too delivers one whole message to each read.
class WireLoop : public ::testing::Test {
 protected:
  struct Answer {
    uint64_t unique = 0;
    int error = 0;
    std::string body;
  };

  WireLoop() {
    std::array<int, 2> ends{};
    PCACHE_CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0);
    const timeval patience{.tv_sec = 30};
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    kernel_.Reset(ends[0]);
    device_.emplace(UniqueFd(ends[1]));
  }

  // GETATTR is answered at once. Anything else blocks until it is released or cancelled.
  void Serve(uint64_t memory_bytes = 64 * kMiB) {
    const auto handler = [this](Request& request) {
      if (request.header().opcode == FUSE_GETATTR) return Reply{};
      ++blocked_;
      while (!released_) {
        if (!SleepFor(1ms)) return Reply::Errno(EINTR);
      }
      return Reply{};
    };
    server_ = Must(Server::Start(*device_, handler, memory_bytes));
  }

  template <typename... Arguments>
  void Send(uint32_t opcode, uint64_t unique, const Arguments&... arguments) {
    const std::string message = Encode({.opcode = opcode, .unique = unique}, arguments...);
    PCACHE_CHECK(write(kernel_.get(), message.data(), message.size()) > 0);
  }

  Answer Receive() {
    std::string message(4 * kKiB, '\0');
    const ssize_t length = read(kernel_.get(), message.data(), message.size());
    if (length <= 0) throw std::runtime_error("no answer came");
    fuse_out_header header{};
    std::memcpy(&header, message.data(), sizeof(header));
    EXPECT_EQ(header.len, length);
    return {header.unique, -header.error, message.substr(sizeof(header), length - sizeof(header))};
  }

  UniqueFd kernel_;
  std::optional<Device> device_;
  std::atomic<int> blocked_ = 0;
  std::atomic<bool> released_ = false;
  std::unique_ptr<Server> server_;
};

TEST_F(WireLoop, BlockedRequestsDelayNoOther) {
  for (uint64_t unique = 1; unique <= 50; ++unique) Send(FUSE_LOOKUP, unique);
  Send(FUSE_GETATTR, 99);
  Serve();  // They were all waiting behind a single wake-up.
  EXPECT_EQ(Receive().unique, 99);
  EXPECT_TRUE(Eventually([&] { return blocked_ == 50; }));
}

TEST_F(WireLoop, RequestsWaitWhileMemoryIsTakenUnlessByLockWaiters) {
  Serve(2 * kMiB);
  for (uint64_t unique = 1; unique <= 100; ++unique) Send(FUSE_SETLKW, unique);
  ASSERT_TRUE(Eventually([&] { return blocked_ == 100; }));
  for (int reads = 1; reads <= 2; ++reads) {
    Send(FUSE_READ, 100 + reads, fuse_read_in{.size = kMiB});
    ASSERT_TRUE(Eventually([&] { return blocked_ == 100 + reads; }));
  }
  Send(FUSE_READ, 103, fuse_read_in{.size = kMiB});
  EXPECT_FALSE(Eventually([&] { return blocked_ == 103; }, 200ms));

  released_ = true;
  for (int answers = 0; answers < 103; ++answers) EXPECT_EQ(Receive().error, 0);
}

TEST_F(WireLoop, ASignalEndsALockWaitFirstAndAnyOtherRequestOnlyAfterASecond) {
  Serve();
  const Instant sent = Now();
  Send(FUSE_READ, 2);
  Send(FUSE_SETLKW, 4);
  ASSERT_TRUE(Eventually([&] { return blocked_ == 2; }));
  Send(FUSE_INTERRUPT, 5, fuse_interrupt_in{.unique = 4});
  const Answer lock = Receive();
  EXPECT_EQ(std::pair(lock.unique, lock.error), std::pair(4UL, EINTR));

  Send(FUSE_INTERRUPT, 3, fuse_interrupt_in{.unique = 2});
  const Answer read = Receive();
  EXPECT_EQ(std::pair(read.unique, read.error), std::pair(2UL, EINTR));
  EXPECT_GE(Now() - sent, 1s);
}

TEST_F(WireLoop, AnInterruptThatArrivesFirstIsAskedForAgain) {
  Serve();
  Send(FUSE_INTERRUPT, 9, fuse_interrupt_in{.unique = 8});
  const Answer answer = Receive();
  EXPECT_EQ(std::pair(answer.unique, answer.error), std::pair(9UL, EAGAIN));
}

TEST_F(WireLoop, DestructionCancelsWhatIsBlocked) {
  Serve();
  Send(FUSE_LOOKUP, 2);
  ASSERT_TRUE(Eventually([&] { return blocked_ == 1; }));
  server_.reset();
  EXPECT_EQ(Receive().error, EINTR);
}

TEST_F(WireLoop, OutlivesAMalformedRequestAndNoticesTheEnd) {
  Serve();
  ASSERT_EQ(write(kernel_.get(), "short", 5), 5);
  Send(FUSE_GETATTR, 2);
  EXPECT_EQ(Receive().unique, 2);
  EXPECT_FALSE(server_->ended());
  kernel_.Reset();
  EXPECT_TRUE(Eventually([&] { return server_->ended(); }));
}

TEST_F(WireLoop, ACacheFileThatIsTooShortIsAnErrorAndNotTheEndOfTheFile) {
  const testing::TempDir directory;
  const std::string path = directory.path() + "/blob";
  std::ofstream(path) << "0123456789";
  const UniqueFd file(open(path.c_str(), O_RDONLY));
  const auto handler = [&](Request& request) {
    const auto in = Must(request.Take<fuse_read_in>());
    return Reply{.body = FileSlice{.fd = file.get(), .range = {in.offset, in.size}}};
  };
  const auto server = Must(Server::Start(*device_, handler, 64 * kMiB));

  Send(FUSE_READ, 2, fuse_read_in{.offset = 3, .size = 4});
  EXPECT_EQ(Receive().body, "3456");
  for (const uint32_t size : {20, 200'000}) {  // Copied, and spliced.
    Send(FUSE_READ, 4, fuse_read_in{.size = size});
    EXPECT_EQ(Receive().error, EIO);
  }
}

}  // namespace
}  // namespace pcache::fuse
