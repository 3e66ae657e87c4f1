// The kernel may drop any reply, so none of these tests may count on it having taken one.
#include "fuse/handler_fixture.h"

namespace pcache::fuse {
namespace {

using ::testing::Contains;
using ::testing::IsEmpty;
using testing::Must;
using ::testing::Not;
using ::testing::StartsWith;

class KernelSize : public HandlerTest {
 protected:
  KernelSize() : ref_(WriteElsewhere("a", "one")), file_(Lookup("a")) { Notifications(); }

  // As a `stat` by some other process does.
  void ResizeElsewhereAndTell(uint64_t size) {
    Must(other_->SetAttributes(ref_, {.size = size}));
    Notifications();
    EXPECT_EQ(Stat(file_).size, size);
  }

  [[nodiscard]] std::string Lengthened(uint64_t size) const {
    return fmt::format("lengthen {} to {}", file_, size);
  }

  const client::NodeRef ref_;
  const NodeId file_;
};

TEST_F(KernelSize, TheFirstOpenAfterAnotherClientsWriteMovesTheEnd) {
  ResizeElsewhereAndTell(10);
  EXPECT_FALSE(Open(file_).has(FOPEN_DIRECT_IO));
  EXPECT_THAT(kernel_.TakeNotifications(), Contains(Lengthened(10)));
  Open(file_);
  EXPECT_THAT(kernel_.TakeNotifications(), IsEmpty());
}

TEST_F(KernelSize, SoDoesALock) {
  const OpenFile file = Open(file_, O_RDWR);
  ResizeElsewhereAndTell(10);
  const fuse_lk_in lock{.fh = file.out.handle, .lk = {.type = F_WRLCK}};
  EXPECT_EQ(Call(FUSE_SETLK, file_, lock).error, 0);
  EXPECT_THAT(kernel_.TakeNotifications(), Contains(Lengthened(10)));
}

TEST_F(KernelSize, AShortReadMayHaveMovedItIn) {
  const OpenFile file = Open(file_);
  Must(other_->SetAttributes(ref_, {.size = 1}));
  Notifications();
  EXPECT_EQ(Read(file).body, "o");
  ResizeElsewhereAndTell(3);
  Open(file_);
  EXPECT_THAT(kernel_.TakeNotifications(), Contains(Lengthened(3)));
}

TEST_F(KernelSize, AFileCutElsewhereIsReadDirectlyAndThenForgotten) {
  ResizeElsewhereAndTell(1);
  const OpenFile file = Open(file_);
  EXPECT_TRUE(file.has(FOPEN_DIRECT_IO));
  Release(file);
  EXPECT_TRUE(testing::Eventually(
      [&] { return kernel_.TakeNotifications().contains(fmt::format("prune {}", file_)); }));
}

TEST_F(KernelSize, OurOwnWritesAndTruncationsLeaveNoDoubt) {
  ResizeElsewhereAndTell(1);
  Write(Open(file_, O_WRONLY | O_TRUNC), 0, "longer");
  EXPECT_FALSE(Open(file_).has(FOPEN_DIRECT_IO));
  EXPECT_EQ(Call(FUSE_SETATTR, file_, fuse_setattr_in{.valid = FATTR_SIZE, .size = 2}).error, 0);
  EXPECT_FALSE(Open(file_).has(FOPEN_DIRECT_IO));
  EXPECT_THAT(Notifications(), Not(Contains(StartsWith("lengthen"))));
}

TEST_F(KernelSize, LengtheningDoesNotUndoATruncationThatOvertookIt) {
  const KnownNode before = Must(session_->nodes.Get(file_));
  Open(file_, O_WRONLY | O_TRUNC);
  EXPECT_FALSE(session_->nodes.BeginLengthening(file_, before.truncations, before.told));
}

TEST_F(KernelSize, NothingIsSentAgainAboutACutThatALockHasShown) {
  const OpenFile file = Open(file_, O_RDWR);
  const fuse_lk_in lock{.fh = file.out.handle, .lk = {.type = F_RDLCK}};
  Must(other_->SetAttributes(ref_, {.size = 1}));
  EXPECT_EQ(Call(FUSE_SETLK, file_, lock).error, 0);
  kernel_.TakeNotifications();
  session_->notifier.Recheck(file_);
  EXPECT_EQ(Call(FUSE_SETLK, file_, lock).error, 0);
  EXPECT_THAT(Notifications(), IsEmpty());
}

TEST_F(KernelSize, AnAppendAtAnyEndThatTheKernelMayHaveGoesToTheRealOne) {
  const OpenFile log = Open(file_, O_WRONLY | O_APPEND);
  WriteElsewhere("a", "two", 3);
  Notifications();
  EXPECT_EQ(Stat(file_).size, 6);
  Open(file_);
  Write(log, 3, "!", O_APPEND);
  EXPECT_EQ(Read(Open(Lookup("a"))).body, "onetwo!");

  EXPECT_EQ(Call(FUSE_FLUSH, file_, fuse_flush_in{.fh = log.out.handle}).error, 0);
  ResizeElsewhereAndTell(1);
  Write(log, 7, "?", O_APPEND);
  EXPECT_EQ(Read(Open(Lookup("a"))).body, "o?");
}

TEST_F(KernelSize, AnODirectAppendFollowsACutButALatePartStaysInPlace) {
  constexpr uint32_t kFlags = O_APPEND | O_DIRECT;
  const OpenFile log = Open(file_, O_WRONLY | kFlags);
  Write(log, 7, "33", kFlags);
  Write(log, 5, "22", kFlags);
  Write(log, 3, "11", kFlags);
  EXPECT_EQ(Call(FUSE_FLUSH, file_, fuse_flush_in{.fh = log.out.handle}).error, 0);
  EXPECT_EQ(Read(Open(Lookup("a"))).body, "one112233");

  ResizeElsewhereAndTell(1);
  Write(log, 9, "?", kFlags);
  EXPECT_EQ(Read(Open(Lookup("a"))).body, "o?");
}

TEST(SizeBounds, APushCountsOnlyAsFarAsNothingCutItMeanwhile) {
  SizeBounds size(3, 3);
  size.BeginPush(10);
  EXPECT_FALSE(size.Is(10));
  size.Cut(5);
  size.EndPush();
  EXPECT_EQ(size.likely_least(), 5);
}

TEST_F(KernelSize, AnOldPageOfAListingDoesNotBringBackAnOldEnd) {
  const HandleId listing = Call(FUSE_OPENDIR, kRootNode, fuse_open_in{}).As<OpenOut>().handle;
  const auto list = [&](uint64_t offset, uint32_t entries) {
    const uint32_t size = entries * (sizeof(fuse_direntplus) + 8);
    return Call(FUSE_READDIRPLUS, kRootNode,
                fuse_read_in{.fh = listing, .offset = offset, .size = size});
  };
  list(0, 2);  // "." and "..".
  ResizeElsewhereAndTell(10);
  Open(file_);
  const Answer rest = list(2, 1);
  EXPECT_EQ(rest.As<fuse_entry_out>().nodeid, 0);
  EXPECT_EQ(rest.body.at(sizeof(fuse_direntplus)), 'a');
}

}  // namespace
}  // namespace pcache::fuse
