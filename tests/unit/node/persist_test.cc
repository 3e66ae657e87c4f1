#include <random>

#include "base/limits.h"
#include "node/scenario.h"

namespace pcache::testing {
namespace {

using Persisting = Scenario;

TEST_F(Persisting, AColdFileSurvivesTheReuseOfItsOldName) {
  node_.PutInOrigin("a", "old");
  node_.Start();
  Rename("a", "b");
  Write("a", "new");
  node_.StartUpkeep();
  Persist();
  EXPECT_EQ(InOrigin(), (Objects{{"a", "new"}, {"b", "old"}}));
  EXPECT_EQ(Read("b"), "old");
  EXPECT_EQ(InOrigin(".pcache/held/"), Objects());
}

TEST_F(Persisting, ColdDirectoriesSwapPlaces) {
  node_.PutInOrigin("a/sub/x", "from a");
  node_.PutInOrigin("b/sub/x", "from b");
  node_.PutInOrigin("b/only", "b's own");
  node_.Start();
  const Ino ino = At("a/sub/x").ino;
  Rename("a", "t");
  Rename("b", "a");
  Rename("t", "b");
  node_.StartUpkeep();
  Persist();
  EXPECT_EQ(InOrigin(),
            (Objects{{"a/only", "b's own"}, {"a/sub/x", "from b"}, {"b/sub/x", "from a"}}));
  Must(client().Refresh(At("b/sub")));
  EXPECT_EQ(At("b/sub/x").ino, ino);
  EXPECT_EQ(Read("b/sub/x"), "from a");
}

TEST_F(Persisting, AnOpenFileOutlivesItsObject) {
  node_.PutInOrigin("a", "cold bytes");
  node_.Start();
  node_.StartUpkeep();
  const auto other = node_.NewClient();
  auto file = Must(other->Open(At("a"), client::Access::kRead));
  Unlink("a");
  Persist();
  EXPECT_EQ(InOrigin(), Objects());
  EXPECT_EQ(Read(*file), "cold bytes");

  file.reset();
  EXPECT_TRUE(Eventually([&] { return Cache().blobs() == 0; }));
  Persist();
  EXPECT_EQ(InOrigin(".pcache/held/"), Objects());
}

TEST_F(Persisting, AListingThatBeganBeforeADeleteDoesNotBringTheFileBack) {
  node_.PutInOrigin("d/gone", "x");
  node_.PutInOrigin("d/kept", "y");
  node_.Start();
  Unlink("d/gone");
  origin_->After("LIST d/", [&] {
    node_.StartUpkeep();
    Persist();
    return Status();
  });
  Must(client().Refresh(At("d")));
  ASSERT_TRUE(origin_->AllHooksFired());
  EXPECT_FALSE(Exists("d/gone"));

  Must(client().Refresh(At("d")));
  EXPECT_FALSE(Exists("d/gone"));
  EXPECT_EQ(Report().rows(), 1) << "only the directory keeps a row";
}

TEST_F(Persisting, AnUploadWhoseAnswerWasLostIsRecognised) {
  node_.PutInOrigin("log", "one ");
  node_.Start();
  Must(Open("log")->Write(4, AsBytes("two ")));
  origin_->After("PUT log", [&]() -> Status {
    Must(Open("log")->Write(8, AsBytes("three")));
    return Fail(Code::kUnavailable, "the answer was lost");
  });
  node_.StartUpkeep();
  ASSERT_TRUE(Eventually([&] { return origin_->AllHooksFired(); }));
  Persist();
  EXPECT_EQ(InOrigin(), (Objects{{"log", "one two three"}}));
  EXPECT_EQ(Report().incidents_size(), 0);
}

TEST_F(Persisting, AFileIsRenamedWhileTheAnswerToItsUploadIsLost) {
  node_.PutInOrigin("a", "one ");
  node_.Start();
  Must(Open("a")->Write(4, AsBytes("two")));
  origin_->After("PUT a", [&]() -> Status {
    Must(client().Evict(At("a")));
    Rename("a", "b");
    return Fail(Code::kUnavailable, "the answer was lost");
  });
  node_.StartUpkeep();
  ASSERT_TRUE(Eventually([&] { return origin_->AllHooksFired() && Exists("b"); }));
  Persist();
  EXPECT_EQ(InOrigin(), (Objects{{"b", "one two"}}));
  EXPECT_EQ(Report().incidents_size(), 0);
}

TEST_F(Persisting, AHardLinkSurvivesAnOutsideChangeToItsTwin) {
  node_.Start();
  node_.StartUpkeep();
  Write("a", "ours");
  Persist();
  Must(client().HardLink(At("a"), client().root(), "b"));
  Persist();
  node_.PutInOrigin("b", "theirs");
  Must(client().Refresh(client().root()));
  Must(client().Evict(At("a")));
  EXPECT_EQ(Read("a"), "ours");
  EXPECT_EQ(Read("b"), "theirs");
}

TEST_F(Persisting, ARewrittenMarkerWaitsForTheMarkerBeforeIt) {
  node_.PutInOrigin("_SUCCESS", "old");
  node_.Start();
  Unlink("_SUCCESS");
  Write("latest.pt", "weights");
  Write("_SUCCESS", "new");
  Objects seen;
  origin_->After("PUT latest.pt", [&] {
    seen = InOrigin();
    return Status();
  });
  node_.StartUpkeep();
  Persist();
  EXPECT_EQ(seen, (Objects{{"_SUCCESS", "old"}, {"latest.pt", "weights"}}));
}

TEST_F(Persisting, AMarkerBehindAWithheldFileIsReportedAsWithheld) {
  node_.Start();
  Must(Open("sparse")->Truncate(4 * kGiB));
  Write("_SUCCESS", "");
  node_.StartUpkeep();
  Persist();
  EXPECT_EQ(Must(client().GetBacklog(client().root(), {})).withheld(), 2);
  EXPECT_EQ(InOrigin(), Objects());
}

TEST_F(Persisting, IdleRowsFoldAndTheFileStaysWarm) {
  node_.Start();
  node_.StartUpkeep();
  const std::string bytes = RandomBytes(100'000, 1);
  Write("a", bytes);
  const client::Node before = Must(client().Resolve("a", false));
  Persist();
  node_.clock.Advance(2min);
  ASSERT_TRUE(Eventually([&] { return Report().rows() == 0; }));

  const client::Node after = Must(client().Resolve("a", false));
  EXPECT_EQ(after.ref.ino, before.ref.ino);
  EXPECT_EQ(after.attributes.data_version, before.attributes.data_version);
  EXPECT_EQ(after.attributes.mtime.tv_nsec, before.attributes.mtime.tv_nsec);
  EXPECT_EQ(Read("a"), bytes);
  EXPECT_EQ(Cache().fetched_bytes(), 0);
}

TEST_F(Persisting, ANewObjectUnderAnOldNameGetsItsOwnInodeNumber) {
  node_.PutInOrigin("a", "first");
  node_.Start();
  node_.StartUpkeep();
  Rename("a", "b");
  Persist();
  node_.PutInOrigin("a", "second");
  Must(client().Refresh(client().root()));
  EXPECT_NE(At("a").ino, At("b").ino);
  EXPECT_EQ(Read("a"), "second");
  EXPECT_EQ(Read("b"), "first");
}

TEST_F(Persisting, ScatteredWritesAreCompacted) {
  std::string model = RandomBytes(kMiB, 2);
  node_.PutInOrigin("db", model);
  node_.Start();
  std::mt19937_64 random(3);
  {
    const auto file = Open("db");
    for (int i = 0; i < kMaxExtents; ++i) {
      const size_t offset = random() % (model.size() - 8);
      model.replace(offset, 8, fmt::format("{:8}", i));
      Must(file->Write(offset, AsBytes(model).subspan(offset, 8)));
    }
    Must(file->Flush());
  }
  EXPECT_TRUE(Read("db") == model);
  node_.StartUpkeep();
  Persist();
  EXPECT_TRUE(InOrigin().at("db") == model);
}

}  // namespace
}  // namespace pcache::testing
