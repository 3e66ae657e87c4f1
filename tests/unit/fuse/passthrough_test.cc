#include "fuse/handler_fixture.h"

namespace pcache::fuse {
namespace {

class Passthrough : public HandlerTest {
 protected:
  Passthrough() { WriteElsewhere("model", model_); }

  const std::string model_ = testing::RandomBytes(8 * kMiB, 1);
};

TEST_F(Passthrough, ReadersShareOneBackingThatLastsUntilTheNodeIsForgotten) {
  const NodeId node = Lookup("model");
  const OpenFile first = Open(node);
  const OpenFile second = Open(node);
  EXPECT_EQ(first.out.flags, kOpenPassthrough | FOPEN_NOFLUSH);
  EXPECT_EQ(second.out.backing, first.out.backing);

  Release(first);
  Release(second);
  EXPECT_TRUE(testing::Eventually(
      [&] { return kernel_.TakeNotifications().contains(fmt::format("prune {}", node)); }));
  EXPECT_EQ(kernel_.backings(), 1);  // A mapping may remain.
  Call(FUSE_FORGET, node, fuse_forget_in{.nlookup = 1});
  EXPECT_EQ(kernel_.backings(), 0);
}

TEST_F(Passthrough, AWriterGetsAFreshNodeThatNoReaderCanTakeFirst) {
  const OpenFile snapshot = Open(Lookup("model"));
  EXPECT_EQ(TryOpen(snapshot.node, O_WRONLY).error, ESTALE);
  const NodeId fresh = Lookup("model");
  EXPECT_NE(fresh, snapshot.node);

  caller_ = 2;
  EXPECT_FALSE(Open(fresh).has(kOpenPassthrough));
  caller_ = 1;
  Write(Open(fresh, O_WRONLY), model_.size(), "more");
  EXPECT_EQ(Stat(fresh).size, model_.size() + 4);
  EXPECT_EQ(Stat(snapshot.node).size, model_.size());
}

TEST_F(Passthrough, AnotherClientsWriteEndsTheSharingOfASnapshot) {
  const OpenFile snapshot = Open(Lookup("model"));
  WriteElsewhere("model", "patched");
  EXPECT_EQ(TryOpen(snapshot.node).error, ESTALE);
  const OpenFile fresh = Open(Lookup("model"));
  EXPECT_NE(fresh.node, snapshot.node);
  EXPECT_EQ(Read(fresh).body.substr(0, 7), "patched");
}

TEST_F(Passthrough, IsNeverMixedWithAPlainHandle) {
  const NodeId node = Lookup("model");
  const OpenFile writer = Open(node, O_RDWR);
  const OpenFile reader = Open(node);
  Release(writer);
  EXPECT_FALSE(reader.has(kOpenPassthrough));
  EXPECT_FALSE(Open(node).has(kOpenPassthrough));
  EXPECT_EQ(kernel_.backings(), 0);
}

TEST_F(Passthrough, WhenRefusedTheCacheFileAnswersReadsUntilTheContentChanges) {
  kernel_.RefuseBackings();
  const OpenFile reader = Open(Lookup("model"));
  EXPECT_FALSE(reader.has(kOpenPassthrough));
  EXPECT_EQ(session_->backings.obstacle(), "stacked too deep");
  const Answer tail = Read(reader, model_.size() - 10);
  EXPECT_TRUE(tail.from_cache_file);
  EXPECT_EQ(tail.body, model_.substr(model_.size() - 10));

  Write(Open(reader.node, O_WRONLY), 0, "patched");
  EXPECT_EQ(Read(reader).body.substr(0, 7), "patched");
}

TEST_F(Passthrough, WithoutItAHugeFileIsReadDirectlyUntilSomeoneMapsIt) {
  kernel_.RefuseBackings();
  WriteElsewhere("huge", testing::RandomBytes(32 * kMiB, 2));
  const OpenFile mapped = Open(Lookup("huge"));
  EXPECT_TRUE(mapped.has(FOPEN_DIRECT_IO));
  EXPECT_TRUE(Open(mapped.node).has(FOPEN_DIRECT_IO));
  Read(mapped);  // It names no owner, so it is a page fault.
  EXPECT_FALSE(Open(mapped.node).has(FOPEN_DIRECT_IO));
}

}  // namespace
}  // namespace pcache::fuse
