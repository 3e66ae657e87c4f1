#include "worker/rig.h"

namespace pcache::worker {
namespace {

using Damage = WorkerRig;

TEST_F(Damage, AFlippedByteIsFetchedAgain) {
  Boot();
  const std::vector blobs = {Object("small", 5000), Object("large", 3 * kMiB)};
  for (const pb::Blob& blob : blobs) EXPECT_TRUE(ReadsRight(blob));
  FlipByteInEveryDataFile(4000);
  origin->bytes = 0;
  for (const pb::Blob& blob : blobs) EXPECT_TRUE(ReadsRight(blob));
  EXPECT_EQ(origin->bytes, 5000 + (64 * kKiB));
  EXPECT_EQ(Report().corrupt_blocks(), 2);
}

TEST_F(Damage, TheScrubDropsCleanDamageAndReportsDirtyDamage) {
  options.scrub_pause = 10ms;
  Boot();
  const pb::Blob clean = Object("clean", kMiB);
  EXPECT_TRUE(ReadsRight(clean));
  const pb::Blob dirty = Written();
  Must(Append(dirty, 0, "the only copy"));
  FlipByteInEveryDataFile(5);
  ASSERT_TRUE(Eventually([&] { return Report().corrupt_blocks() == 2; }));
  EXPECT_LT(Stat(clean).cached_bytes(), clean.size());
  EXPECT_TRUE(FailsWith(Read(dirty, 0, 3), Code::kCorrupt));
  EXPECT_TRUE(FailsWith(Flush(dirty, true), Code::kCorrupt));
  Boot();
  EXPECT_TRUE(Stat(dirty).damaged());
  EXPECT_TRUE(Dirty().items(0).damaged());
}

TEST_F(Damage, AfterABootNothingIsLentUntilItIsVerified) {
  Boot();
  const pb::Blob spoiled = Object("spoiled", 3 * kMiB);
  EXPECT_TRUE(ReadsRight(spoiled));
  FlipByteInEveryDataFile(2 * kMiB);
  const pb::Blob sound = Object("sound", 3 * kMiB);
  EXPECT_TRUE(ReadsRight(sound));
  LosePower(0);
  Boot();
  EXPECT_TRUE(FailsWith(Borrow(sound), Code::kNotCached));
  EXPECT_TRUE(Eventually([&] { return Borrow(sound).has_value(); }));
  EXPECT_TRUE(FailsWith(Borrow(spoiled), Code::kNotCached));
  EXPECT_TRUE(Eventually([&] { return Stat(spoiled).cached_bytes() < spoiled.size(); }));
  EXPECT_TRUE(FailsWith(Borrow(spoiled), Code::kNotCached));
}

TEST_F(Damage, ADirtyFileThatVanishedIsReported) {
  Boot();
  const pb::Blob dirty = Written();
  Must(Append(dirty, 0, "the only copy"));
  Must(Flush(dirty, true));
  worker.reset();
  std::filesystem::remove_all(options.cache_directories.front() + "/pcache.data");
  Boot();
  EXPECT_TRUE(Stat(dirty).damaged());
  EXPECT_EQ(Stat(dirty).cached_bytes(), 0);
  EXPECT_TRUE(FailsWith(Read(dirty, 0, 3), Code::kCorrupt));
}

TEST_F(Damage, ADiskThatFailsOrHangsIsSetAsideUntilItRecovers) {
  options.disk_patience = 300ms;
  Boot();
  for (const Fault fault : {Fault::kErrors, Fault::kHang}) {
    const std::string name = std::to_string(static_cast<int>(fault));
    const pb::Blob cached = Object("cached" + name, 2 * kMiB);
    EXPECT_TRUE(ReadsRight(cached));
    disk.SetFault(fault);
    EXPECT_TRUE(ReadsRight(cached));
    EXPECT_TRUE(ReadsRight(Object("cold" + name, 2 * kMiB)));
    EXPECT_NE(Report().disks(0).failure(), "");
    EXPECT_TRUE(FailsWith(Append(Written(), 0, "refused"), Code::kIo));
    disk.SetFault(Fault::kNone);
    ASSERT_TRUE(Eventually([&] { return Report().disks(0).failure().empty(); }));
    EXPECT_TRUE(ReadsRight(cached));
  }
}

TEST_F(Damage, AReaderIsNotCaughtByAWriteThatHangs) {
  options.disk_patience = 200ms;
  Boot();
  disk.SetFault(Fault::kHang);
  EXPECT_TRUE(ReadsRight(Object("cold", 2 * kMiB)));
  EXPECT_NE(Report().disks(0).failure(), "");
}

TEST_F(Damage, TheOtherDiskTakesOver) {
  options.cache_directories.push_back(directory.path() + "/b");
  Boot();
  disk.SetFault(Fault::kErrors, options.cache_directories.front());
  for (int i = 0; i < 40; ++i) Must(Append(Written(), 0, "kept"));
  const pb::Blob blob = Object("a", 2 * kMiB);
  EXPECT_TRUE(ReadsRight(blob));
  EXPECT_NE(Report().disks(0).failure(), "");
  EXPECT_EQ(Stat(blob).cached_bytes(), blob.size());
}

TEST_F(Damage, AFailedSyncIsNotForgotten) {
  Boot();
  const pb::Blob blob = Written();
  Must(Append(blob, 0, "perhaps lost"));
  disk.SetFault(Fault::kSyncErrors);
  EXPECT_TRUE(FailsWith(Flush(blob, true), Code::kIo));
  disk.SetFault(Fault::kNone);
  EXPECT_TRUE(FailsWith(Flush(blob, true), Code::kIo));
  const pb::Blob next = Written();
  Must(Append(next, 0, "safe"));
  Must(Flush(next, true));
}

TEST_F(Damage, OnADiskThatOthersFilledReadsPassThroughAndWritesFail) {
  Boot();
  const pb::Blob dirty = Written();
  Must(Append(dirty, 0, "before"));
  Must(Flush(dirty, true));
  disk.SetFault(Fault::kFull);
  EXPECT_TRUE(ReadsRight(Object("a", 2 * kMiB)));
  EXPECT_TRUE(FailsWith(Append(dirty, 6, " and after"), Code::kNoSpace));
  EXPECT_EQ(Report().disks(0).failure(), "");
  disk.SetFault(Fault::kNone);
  EXPECT_TRUE(Eventually([&] { return Append(dirty, 6, " and after").has_value(); }));
  Must(Flush(dirty, true));

  disk.SetFault(Fault::kFull);
  LosePower();
  Boot();
  EXPECT_TRUE(Holds(dirty, "before and after"));
}

}  // namespace
}  // namespace pcache::worker
