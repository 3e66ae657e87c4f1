#include "fuse/handler_fixture.h"

namespace pcache::fuse {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using testing::Must;
using ::testing::Not;

class Coherence : public HandlerTest {
 protected:
  static std::string Pages(NodeId node) { return fmt::format("pages {}", node); }
};

TEST_F(Coherence, OurOwnChangesCostTheKernelNoPagesOrNames) {
  const OpenFile file = Create("a", O_RDWR);
  Write(file, 0, "hello");
  EXPECT_EQ(Call(FUSE_FLUSH, file.node, fuse_flush_in{.fh = file.out.handle}).error, 0);
  EXPECT_EQ(Call(FUSE_RENAME, kRootNode, fuse_rename_in{kRootNode}, Name("a"), Name("b")).error, 0);
  Release(file);

  for (const std::string& sent : Notifications()) {
    EXPECT_TRUE(sent.starts_with("attributes")) << sent;
  }
  EXPECT_TRUE(Open(file.node).has(FOPEN_KEEP_CACHE));
}

TEST_F(Coherence, AnotherClientsWriteDropsPagesAndItsChmodDoesNot) {
  const client::NodeRef ref = WriteElsewhere("a", "one");
  const NodeId node = Lookup("a");
  Notifications();

  Must(other_->SetAttributes(ref, {.mode = 0600}));
  EXPECT_THAT(Notifications(), ElementsAre(fmt::format("attributes {}", node)));
  WriteElsewhere("a", "two");
  EXPECT_THAT(Notifications(), Contains(Pages(node)));
}

TEST_F(Coherence, ANotificationThatOvertakesItsReplyIsRepeated) {
  WriteElsewhere("a", "one");
  const NodeId node = Lookup("a");
  Notifications();
  kernel_.MissNextNotification();
  WriteElsewhere("a", "two");
  EXPECT_THAT(Notifications(), Contains(Pages(node)));
}

TEST_F(Coherence, AnotherClientsUnlinkInvalidatesTheNameAsTheKernelAllows) {
  for (const auto& [features, expected] :
       {std::pair(kNewKernel, "expire a"), std::pair(kOldKernel, "drop a")}) {
    Mount(features);
    WriteElsewhere("a", "one");
    Lookup("a");
    Must(other_->Unlink(other_->root(), "a"));
    EXPECT_THAT(Notifications(), Contains(expected));
  }
}

TEST_F(Coherence, AnOpenWithAStaleSizeIsRefusedOnceForEachCaller) {
  WriteElsewhere("a", "one");
  const NodeId node = Lookup("a");
  WriteElsewhere("a", "longer");
  for (caller_ = 1; caller_ <= 2; ++caller_) EXPECT_EQ(TryOpen(node).error, ESTALE);

  caller_ = 1;
  EXPECT_EQ(Call(FUSE_LOOKUP, kRootNode, Name("a")).As<fuse_entry_out>().attr.size, 6);
  WriteElsewhere("a", "longer still");
  EXPECT_EQ(Read(Open(node)).body, "longer still");
}

TEST_F(Coherence, ARetriedOpenGetsTheFileItFoundEvenIfThatIsReplacedToo) {
  const auto replace = [&](std::string_view bytes) {
    WriteElsewhere("new", bytes);
    EXPECT_EQ(Call(FUSE_RENAME, kRootNode, fuse_rename_in{kRootNode}, Name("new"), Name("a")).error,
              0);
  };
  replace("one");
  const NodeId first = Lookup("a");
  replace("two");
  EXPECT_EQ(TryOpen(first).error, ESTALE);
  const NodeId second = Lookup("a");
  replace("three");
  EXPECT_EQ(Read(Open(second)).body, "two");
}

TEST_F(Coherence, AnOpenThroughAMovedDirectoryIsRefused) {
  const client::Node made = Must(other_->Create(other_->root(), "d", {.mode = S_IFDIR | 0755}));
  Must(other_->Create(made.ref, "f", {.mode = S_IFREG | 0644}));
  const NodeId directory = Lookup("d");
  const NodeId file = Lookup("f", directory);
  Release(Open(file));

  Must(other_->Rename(other_->root(), "d", other_->root(), "e", false));
  EXPECT_EQ(TryOpen(file).error, ESTALE);
  EXPECT_EQ(Call(FUSE_LOOKUP, kRootNode, Name("d")).error, ENOENT);
  EXPECT_EQ(Call(FUSE_OPENDIR, directory, fuse_open_in{}).error, ESTALE);
}

TEST_F(Coherence, PagesAreKeptOnlyOnceAnOpenHasReallyDroppedTheOldOnes) {
  WriteElsewhere("a", "one");
  const NodeId node = Lookup("a");
  session_->notifier.Stop();
  WriteElsewhere("a", "two");
  Must(client_->CatchUp());
  Lookup("a");

  const OpenFile first = Open(node);
  EXPECT_FALSE(first.has(FOPEN_KEEP_CACHE));
  EXPECT_FALSE(Open(node).has(FOPEN_KEEP_CACHE));
  EXPECT_EQ(Read(first).body, "two");
  EXPECT_TRUE(Open(node).has(FOPEN_KEEP_CACHE));
}

TEST_F(Coherence, AnObjectReplacedOutsideGetsAFreshNodeAndOldHandlesKeepTheirs) {
  node_.PutInOrigin("a", "old");
  Must(other_->Refresh(other_->root()));
  const OpenFile old = Open(Lookup("a"));
  EXPECT_EQ(Read(old).body, "old");

  node_.PutInOrigin("a", "brand new");
  Must(other_->Refresh(other_->root()));
  const std::set<std::string> sent = Notifications();
  EXPECT_THAT(sent, Contains("expire a"));
  EXPECT_THAT(sent, Not(Contains(Pages(old.node))));

  const OpenFile fresh = Open(Lookup("a"));
  EXPECT_NE(fresh.node, old.node);
  EXPECT_EQ(Stat(fresh.node).ino, Stat(old.node).ino);
  EXPECT_EQ(Read(fresh).body, "brand new");
  EXPECT_EQ(Stat(old.node).size, 3);
  EXPECT_EQ(Read(old).body, "old");
}

TEST_F(Coherence, ADirectWriteDropsAReadersPagesBeforeItReturns) {
  Mount(kOldKernel);
  const OpenFile writer = Create("log");
  ASSERT_TRUE(writer.has(FOPEN_DIRECT_IO));
  Write(writer, 0, "one");
  EXPECT_THAT(kernel_.TakeNotifications(), Not(Contains(::testing::StartsWith("pages"))));

  const OpenFile reader = Open(writer.node);
  EXPECT_FALSE(reader.has(FOPEN_DIRECT_IO));
  EXPECT_EQ(Read(reader).body, "one");
  Write(writer, 3, "two");
  EXPECT_THAT(kernel_.TakeNotifications(), Contains(Pages(writer.node) + " 3+3"));
}

TEST_F(Coherence, AWriterThatMayMapIsDirectOnlyWhereTheKernelCanMapIt) {
  EXPECT_TRUE(Create("new", O_RDWR).has(FOPEN_DIRECT_IO));
  Mount(kOldKernel);
  EXPECT_FALSE(Create("old", O_RDWR).has(FOPEN_DIRECT_IO));
}

TEST_F(Coherence, AnAppendLandsAfterAnotherClientsAppend) {
  const OpenFile log = Create("log", O_WRONLY | O_APPEND);
  Write(log, 0, "a", O_APPEND);
  EXPECT_EQ(Call(FUSE_FLUSH, log.node, fuse_flush_in{.fh = log.out.handle}).error, 0);
  WriteElsewhere("log", "B", 1);
  Must(client_->CatchUp());

  Write(log, 1, "c", O_APPEND);
  EXPECT_EQ(Read(Open(Lookup("log"))).body, "aBc");
}

TEST_F(Coherence, ACreateThatLosesARaceOpensTheWinnersFileUnlessExclusive) {
  WriteElsewhere("a", "winner");
  const auto create = [&](uint32_t flags) {
    return Call(FUSE_CREATE, kRootNode, fuse_create_in{.flags = flags}, Name("a")).error;
  };
  EXPECT_EQ(create(O_RDWR | O_CREAT | O_EXCL), EEXIST);
  EXPECT_EQ(create(O_RDWR | O_CREAT), ESTALE);
  EXPECT_EQ(Read(Open(Lookup("a"), O_RDWR)).body, "winner");
}

TEST_F(Coherence, AListingStopsIntroducingNodesAtTheBudgetAndIdleOnesAreLetGo) {
  constexpr size_t kFiles = 200;
  for (size_t i = 0; i < kFiles; ++i) node_.PutInOrigin(fmt::format("{:03}", i), "");
  Must(other_->Refresh(other_->root()));
  for (const auto& [features, asked] :
       {std::pair(kNewKernel, "prune"), std::pair(kOldKernel, "drop")}) {
    Mount(features, 32 * kKiB);
    const HandleId handle = Call(FUSE_OPENDIR, kRootNode, fuse_open_in{}).As<OpenOut>().handle;
    const Answer listing =
        Call(FUSE_READDIRPLUS, kRootNode, fuse_read_in{.fh = handle, .size = 60 * kKiB});
    EXPECT_EQ(listing.body.size(), (kFiles + 2) * (sizeof(fuse_direntplus) + 8));
    EXPECT_LT(session_->nodes.size(), kFiles / 2);
    EXPECT_TRUE(testing::Eventually([&] {
      return std::ranges::any_of(kernel_.TakeNotifications(),
                                 [&](const std::string& sent) { return sent.starts_with(asked); });
    }));
  }
}

TEST_F(Coherence, BadRequestsGetErrorsAndChangeNothing) {
  EXPECT_EQ(Call(FUSE_LOOKUP, kRootNode, std::string("no end")).error, EINVAL);
  EXPECT_EQ(Call(FUSE_LOOKUP, kRootNode, Name(std::string(256, 'x'))).error, ENAMETOOLONG);
  EXPECT_EQ(Call(FUSE_LOOKUP, 999, Name("a")).error, ESTALE);
  EXPECT_EQ(Call(FUSE_MKDIR, kRootNode).error, EINVAL);
  EXPECT_EQ(Read({.node = kRootNode, .out = {.handle = 999}}).error, EINVAL);
  EXPECT_EQ(Call(9999, kRootNode).error, ENOSYS);
  EXPECT_THAT(Must(other_->ReadDirectory(other_->root(), "", false)).nodes, IsEmpty());
}

}  // namespace
}  // namespace pcache::fuse
