#include "fuse/handler_fixture.h"

namespace pcache::fuse {
namespace {

class Locks : public HandlerTest {
 protected:
  Locks() : ino_(WriteElsewhere("a", "one").ino), file_node_(Lookup("a")) {}

  int Lock(const OpenFile& file, uint64_t owner, bool flock = false) {
    const fuse_lk_in in{.fh = file.out.handle,
                        .owner = owner,
                        .lk = {.end = std::numeric_limits<int64_t>::max(), .type = F_WRLCK},
                        .lk_flags = flock ? FUSE_LK_FLOCK : 0U};
    return Call(FUSE_SETLK, file.node, in).error;
  }

  bool HeldAgainstOthers(bool flock = false) {
    using Type = client::FileLock::Type;
    const client::FileLock wanted{.type = Type::kExclusive, .flock = flock, .owner = 99};
    return testing::Must(other_->TestLock(ino_, wanted)).type != Type::kUnlock;
  }

  const Ino ino_;
  const NodeId file_node_;
};

TEST_F(Locks, TakingOneDropsThePagesThatAnotherClientHasOverwritten) {
  const OpenFile file = Open(file_node_, O_RDWR);
  EXPECT_EQ(Read(file).body, "one");
  WriteElsewhere("a", "two");
  EXPECT_EQ(Lock(file, 1), 0);
  EXPECT_TRUE(kernel_.TakeNotifications().contains(fmt::format("pages {}", file_node_)));
  EXPECT_EQ(Read(file).body, "two");
}

TEST_F(Locks, ACloseEndsOnlyItsOwnersFcntlLocksAndTheReleaseEndsFlock) {
  const OpenFile file = Open(file_node_, O_RDWR);
  EXPECT_EQ(Lock(file, 1), 0);
  EXPECT_EQ(Lock(file, 1, /*flock=*/true), 0);
  EXPECT_EQ(Lock(file, 2), EAGAIN);

  Call(FUSE_FLUSH, file.node, fuse_flush_in{.fh = file.out.handle, .lock_owner = 2});
  EXPECT_TRUE(HeldAgainstOthers());
  Call(FUSE_FLUSH, file.node, fuse_flush_in{.fh = file.out.handle, .lock_owner = 1});
  EXPECT_FALSE(HeldAgainstOthers());
  EXPECT_TRUE(HeldAgainstOthers(/*flock=*/true));
  Release(file);
  EXPECT_FALSE(HeldAgainstOthers(/*flock=*/true));
}

TEST_F(Locks, ALateReleaseSparesALockTakenSinceThroughAnotherHandle) {
  const OpenFile first = Open(file_node_);
  ASSERT_TRUE(first.has(FOPEN_NOFLUSH));
  EXPECT_EQ(Lock(first, 1), 0);
  const OpenFile second = Open(file_node_);
  EXPECT_FALSE(second.has(FOPEN_NOFLUSH));
  EXPECT_EQ(Lock(second, 1), 0);

  Release(first);
  EXPECT_TRUE(HeldAgainstOthers());
  Release(second);
  EXPECT_FALSE(HeldAgainstOthers());
}

}  // namespace
}  // namespace pcache::fuse
