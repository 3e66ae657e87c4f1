// Replies that the kernel sends from a file.

#include "base/hash.h"
#include "rpc/relay.h"
#include "rpc/test_service.h"

namespace pcache::rpc {
namespace {

constexpr Method<pb::Empty, pb::Empty> kReadMiddle{100};

class Excerpts : public NetworkTest {
 protected:
  static constexpr ByteRange kMiddle{.offset = 4097, .length = 8 * kMiB};

  Excerpts() {
    server.reset();  // A dispatcher takes no methods while it serves.
    Overwrite(0, bytes_);
    dispatcher.Handle(kReadMiddle, [this](const pb::Empty&, Payload& payload) {
      payload.reply_size = kMiddle.length;
      if (payload.takes_excerpt) {
        ++excerpts_;
        payload.excerpt = {file_, kMiddle, Crc32c(AsBytes(middle_))};
      } else {
        ++copies_;
        std::ranges::copy(AsBytes(middle_), payload.reply.begin());
      }
      return Result<pb::Empty>(pb::Empty());
    });
    Restart();
  }
  ~Excerpts() override { server.reset(); }

  void Overwrite(off_t offset, std::string_view bytes) const {
    ASSERT_EQ(pwrite(file_->get(), bytes.data(), bytes.size(), offset), std::ssize(bytes));
  }

  [[nodiscard]] bool ReadsRight() const {
    std::string room(kMiddle.length, '?');
    Payload payload{.reply = AsBuffer(room)};
    return channel->Call(kReadMiddle, {}, payload) && payload.reply_size == room.size() &&
           room == middle_;
  }

  const std::string bytes_ = testing::RandomBytes(9 * kMiB, 5);
  const std::string middle_ = bytes_.substr(kMiddle.offset, kMiddle.length);
  const std::shared_ptr<const UniqueFd> file_ =
      std::make_shared<UniqueFd>(memfd_create("excerpt", MFD_CLOEXEC));
  std::atomic<int> excerpts_ = 0;
  std::atomic<int> copies_ = 0;
};

TEST_F(Excerpts, AreUsedOnlyWhereFramesHaveChecksums) {
  EXPECT_TRUE(ReadsRight());
  EXPECT_EQ(copies_, 0);
  channel = Dial({path}, dial);
  EXPECT_TRUE(ReadsRight());
  serve.tls = true;
  Restart();
  EXPECT_TRUE(ReadsRight());
  EXPECT_EQ(excerpts_, 1);
}

TEST_F(Excerpts, OfAChangedOrShortenedFileAreReadAgainOnTheSameConnection) {
  const Relay relay(address);
  channel = Dial({relay.address()}, dial);
  Overwrite(kMiB, "damage");
  EXPECT_TRUE(ReadsRight());
  Overwrite(0, bytes_);
  ASSERT_EQ(ftruncate(file_->get(), kMiB + 1), 0);
  EXPECT_TRUE(ReadsRight());
  EXPECT_EQ(excerpts_, 2);
  EXPECT_EQ(copies_, 2);
  EXPECT_EQ(relay.connections(), 1);
}

TEST_F(Excerpts, ThatTheCallerHangsUpOnLeaveTheServerServing) {
  for (int round = 1; round <= 5; ++round) {
    const CancelScope hasty([&] { return excerpts_ >= round; });
    std::ignore = ReadsRight();
  }
  EXPECT_TRUE(ReadsRight());
}

}  // namespace
}  // namespace pcache::rpc
