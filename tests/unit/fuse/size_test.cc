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

TEST_F(KernelSize, TheEndIsNotMovedWhileAnOlderOneMayBeOnItsWayInAReply) {
  const std::vector<std::function<Answer()>> calls = {
      [&] { return Call(FUSE_SETATTR, file_, fuse_setattr_in{.valid = FATTR_MODE, .mode = 0600}); },
      [&] { return Call(FUSE_LINK, kRootNode, fuse_link_in{.oldnodeid = file_}, Name("b")); }};
  uint64_t size = 10;
  for (const auto& call : calls) {
    const Instant before = Now();
    EXPECT_EQ(call().error, 0);
    ResizeElsewhereAndTell(++size);
    ++caller_;
    Open(file_);
    EXPECT_GE(Now() - before, ImposedSizes::kPatience);
    EXPECT_THAT(kernel_.TakeNotifications(), Contains(Lengthened(size)));
  }
}

class ImposedSize : public ::testing::Test {
 protected:
  static constexpr NodeId kNode = 7;
  static constexpr uint32_t kThread = 100;

  void Impose(uint64_t size, uint32_t thread = kThread) {
    ImposedSizes::Call(sizes_, kNode, thread).Imposes(size);
  }
  bool HoldsUp(uint64_t size) {
    const CancelScope no_waiting([] { return true; });
    return Is(sizes_.AwaitTakenUnless(kNode, size), Code::kInterrupted);
  }

  ImposedSizes sizes_;
};

TEST_F(ImposedSize, HoldsUpEverySizeUntilItIsKnownAndThenOnlyOthers) {
  {
    ImposedSizes::Call call(sizes_, kNode, kThread);
    call.Imposes(3);
    sizes_.NoteDataEdit(kNode);  // From a mapping.
    EXPECT_TRUE(HoldsUp(3));
  }
  EXPECT_FALSE(HoldsUp(3));
  EXPECT_TRUE(HoldsUp(4));
}

TEST_F(ImposedSize, IsOverOnceItsCallerIsBack) {
  Impose(3);
  sizes_.NoteCaller(kNode, kThread + 1);
  EXPECT_TRUE(HoldsUp(4));
  sizes_.NoteCaller(kNode, kThread);
  EXPECT_FALSE(HoldsUp(4));

  Impose(3, /*thread=*/0);
  sizes_.NoteCaller(kNode, 0);
  EXPECT_TRUE(HoldsUp(4));
}

TEST_F(ImposedSize, IsOverAfterAWriteOrAnotherSuchCallThatFails) {
  Impose(3);
  sizes_.NoteDataEdit(kNode);
  EXPECT_FALSE(HoldsUp(4));

  Impose(3);
  std::ignore = ImposedSizes::Call(sizes_, kNode, kThread + 1);
  EXPECT_FALSE(HoldsUp(4));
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
