#include <future>

#include "worker/rig.h"

namespace pcache::worker {
namespace {

using Space = WorkerRig;

std::string ReadDescriptor(const UniqueFd& fd, size_t size) {
  std::string bytes(size, '\0');
  EXPECT_EQ(::pread(fd.get(), bytes.data(), size, 0), static_cast<ssize_t>(size));
  return bytes;
}

TEST_F(Space, ABlobLargerThanTheCacheIsReadAheadAndFetchedOnce) {
  options.cache_bytes = 16 * kMiB;
  Boot();
  const pb::Blob blob = Object("large", 64 * kMiB);
  Must(Fetch(pb::FetchBlobsRequest::READ_AHEAD, {blob}));
  EXPECT_TRUE(ReadsRight(blob));
  EXPECT_LE(origin->bytes, blob.size() + (blob.size() / 20));
  EXPECT_LE(origin->requests, 140) << "the 256 reads should not have made a request each";
  EXPECT_LE(BytesOnDisk(), options.cache_bytes);
}

TEST_F(Space, SmallBlobsKeepTheirShareOfHitsInEpochsAndTheCap) {
  options.cache_bytes = 4 * kMiB;
  Boot();
  std::vector<pb::Blob> blobs;
  blobs.reserve(640);
  for (int i = 0; i < 640; ++i) blobs.push_back(Object(std::to_string(i), 16 * kKiB));
  std::mt19937_64 random(1);
  for (int epoch = 0; epoch < 3; ++epoch) {
    origin->bytes = 0;
    std::ranges::shuffle(blobs, random);
    for (const pb::Blob& blob : blobs) ASSERT_TRUE(ReadsRight(blob));
    EXPECT_LE(origin->bytes, 10 * kMiB * (epoch == 0 ? 100 : 64) / 100) << "epoch " << epoch;
    EXPECT_LE(BytesOnDisk(), options.cache_bytes + (64 * kKiB));
  }
}

TEST_F(Space, DirtyAndPinnedBlobsOutliveAFloodAndARestart) {
  options.cache_bytes = 16 * kMiB;
  Boot();
  const pb::Blob dirty = Written();
  const std::string bytes = RandomBytes(7 * kMiB, 1);
  Must(Append(dirty, 0, bytes));
  Must(Flush(dirty, false));
  const pb::Blob pinned = Object("pinned", 3 * kMiB);
  Pin(42, {pinned});
  EXPECT_TRUE(ReadsRight(pinned));
  Kill();
  Boot();

  const pb::Blob flood = Object("flood", 20 * kMiB);
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(ReadsRight(flood));
  EXPECT_EQ(Must(calls->Call(rpc::kEvictBlobs, IdsOf(dirty))).evicted_bytes(), 0);
  EXPECT_EQ(Must(calls->Call(rpc::kEvictBlobs, IdsOf(pinned))).evicted_bytes(), 0);
  EXPECT_TRUE(Holds(dirty, bytes));
  EXPECT_EQ(Report().dirty_bytes(), bytes.size());
  EXPECT_EQ(Report().pinned_bytes(), pinned.size());

  Pin(0, {});
  EXPECT_EQ(Must(calls->Call(rpc::kEvictBlobs, IdsOf(pinned))).evicted_bytes(), pinned.size());
  Boot();
  EXPECT_FALSE(Stat(pinned).pinned());
}

TEST_F(Space, ACacheFullOfDirtyDataPassesReadsThroughAndMakesWritersWait) {
  options.cache_bytes = 4 * kMiB;
  Boot();
  const pb::Blob first = Written();
  const std::string bytes = RandomBytes(3900 * kKiB, 1);
  Must(Append(first, 0, bytes));
  Must(Flush(first, false));
  EXPECT_TRUE(FailsWith(Append(Written(), 0, bytes), Code::kNoSpace));
  const pb::Blob object = Object("a", 2 * kMiB);
  EXPECT_TRUE(ReadsRight(object));
  EXPECT_EQ(origin->bytes, object.size());

  options.space_patience = 30s;
  Boot();
  auto writer = std::async(std::launch::async, [&] { return Append(Written(), 0, bytes); });
  EXPECT_EQ(writer.wait_for(20ms), std::future_status::timeout);
  Release(first);
  Must(writer.get());
}

TEST_F(Space, TheIndexStaysWithinItsMemory) {
  options.memory_bytes = kMiB;
  Boot();
  for (int i = 0; i < 5000; ++i) {
    const pb::Blob blob = Written();
    Must(Append(blob, 0, "tiny"));
    Release(blob);
  }
  EXPECT_THAT(Report().blobs(), ::testing::AllOf(::testing::Gt(3000), ::testing::Lt(4500)));
}

TEST_F(Space, ALentFileStaysWholeAndCountsUntilItIsReturned) {
  options.cache_bytes = 12 * kMiB;
  Boot();
  const pb::Blob blob = Object("model", 6 * kMiB);
  EXPECT_TRUE(FailsWith(Borrow(blob), Code::kNotCached));
  EXPECT_TRUE(ReadsRight(blob));
  const auto [loan, fd] = Must(Borrow(blob));
  EXPECT_EQ(::write(fd.get(), "x", 1), -1);
  Must(Fetch(pb::FetchBlobsRequest::WARM, {Object("b", 4 * kMiB)}));
  Must(Fetch(pb::FetchBlobsRequest::WARM, {Object("c", 4 * kMiB)}));
  EXPECT_EQ(Stat(blob).cached_bytes(), blob.size());

  Release(blob, true);
  const uint64_t used = Report().used_bytes();
  Must(calls->Call(rpc::kReturnBlob, loan));
  EXPECT_EQ(Report().used_bytes(), used - blob.size());
  EXPECT_TRUE(ReadDescriptor(fd, blob.size()) == origin->Contents("model"));
}

TEST_F(Space, AFileOnceLentIsNeverPunchedBecauseMappingsOutliveTheWorker) {
  options.cache_bytes = 12 * kMiB;
  Boot();
  const pb::Blob blob = Object("model", 8 * kMiB);
  EXPECT_TRUE(ReadsRight(blob));
  const auto [loan, fd] = Must(Borrow(blob));
  Kill();
  Boot();
  Must(Fetch(pb::FetchBlobsRequest::WARM, {Object("b", 6 * kMiB)}));
  EXPECT_EQ(Stat(blob).cached_bytes(), 0);
  EXPECT_TRUE(ReadDescriptor(fd, blob.size()) == origin->Contents("model"));
}

TEST_F(Space, LendsOnlySealedLargeBlobsAndNothingIfEveryReadIsVerified) {
  Boot();
  const pb::Blob small = Object("small", kMiB - 1);
  EXPECT_TRUE(ReadsRight(small));
  EXPECT_TRUE(FailsWith(Borrow(small), Code::kNotCached));
  pb::Blob written = Written();
  written.set_size(kMiB);
  Must(Append(written, 0, RandomBytes(kMiB, 1)));
  EXPECT_TRUE(FailsWith(Borrow(written), Code::kNotCached));
  Must(calls->Call(rpc::kSealBlobs, IdsOf(written)));
  Must(Borrow(written));
  options.verify_always = true;
  Boot();
  EXPECT_EQ(Stat(written).cached_bytes(), kMiB);
  EXPECT_TRUE(FailsWith(Borrow(written), Code::kNotCached));
}

TEST_F(Space, SpreadsOverDisksAndCopiesOnlyHotCleanDataToMemory) {
  const TempDir memory("/dev/shm");
  options.cache_directories = {memory.path()};
  EXPECT_TRUE(FailsWith(TryBoot(), Code::kInvalid));
  options.cache_directories = {memory.path(), directory.path() + "/a", directory.path() + "/b"};
  options.cache_bytes = 0;
  Boot();
  const pb::Blob dirty = Written();
  Must(Append(dirty, 0, "the only copy"));
  for (int i = 0; i < 5; ++i) Must(Read(dirty, 0, 5, true));
  for (int i = 0; i < 40; ++i) EXPECT_TRUE(ReadsRight(Object(std::to_string(i), 10'000)));
  EXPECT_EQ(Report().disks(0).used_bytes(), 0);
  EXPECT_GT(Report().disks(1).used_bytes(), 0);
  EXPECT_GT(Report().disks(2).used_bytes(), 0);

  const pb::Blob hot = Object("hot", 3 * kMiB);
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(ReadsRight(hot));
  ASSERT_TRUE(Eventually([&] { return Report().disks(0).used_bytes() == hot.size(); }));
  disk.SetFault(Fault::kErrors, directory.path());
  origin->FailWith(Code::kDenied);
  EXPECT_TRUE(ReadsRight(hot));
}

TEST_F(Space, ReadersWritersAndEvictionRaceWithoutAWrongByte) {
  options.cache_bytes = 12 * kMiB;
  options.space_patience = 30s;
  options.disk = nullptr;  // The faulty one serialises writes.
  Boot();
  std::vector<pb::Blob> blobs;
  blobs.reserve(12);
  for (int i = 0; i < 12; ++i) {
    blobs.push_back(Object(std::to_string(i), i % 2 == 0 ? (4 * kMiB) + i : 70'000UL * i));
  }
  const auto work = [&](uint64_t seed) {
    std::mt19937_64 random(seed);
    for (int step = 0; step < 150; ++step) {
      const pb::Blob& blob = blobs[random() % blobs.size()];
      const std::string_view contents = origin->Contents(blob.key());
      const uint64_t offset = random() % blob.size();
      const std::string_view piece = contents.substr(offset, 1 + (random() % (400 * kKiB)));
      const uint64_t action = random() % 16;
      if (action == 0) {
        Must(Fetch(pb::FetchBlobsRequest::READ_AHEAD, {blob}));
      } else if (action == 1) {
        Must(calls->Call(rpc::kEvictBlobs, IdsOf(blob)));
      } else if (action == 2) {
        const pb::Blob written = Written();
        Must(Append(written, 0, piece.substr(0, piece.size() / 2)));
        Must(Append(written, piece.size() / 2, piece.substr(piece.size() / 2)));
        ASSERT_TRUE(Holds(written, piece));
        Release(written);
      } else if (auto lent = action < 6 ? Borrow(blob) : Fail(Code::kNotCached, "")) {
        ASSERT_TRUE(ReadDescriptor(lent->second, blob.size()) == contents);
        Must(calls->Call(rpc::kReturnBlob, lent->first));
      } else {
        ASSERT_TRUE(Must(Read(blob, offset, piece.size(), true)) == piece);
      }
    }
  };
  std::vector<std::future<void>> threads(6);
  for (size_t i = 0; i < threads.size(); ++i) threads[i] = std::async(std::launch::async, work, i);
  for (auto& thread : threads) thread.get();
  EXPECT_EQ(Report().corrupt_blocks(), 0);
  EXPECT_GT(Report().evicted_bytes(), 0);
  worker.reset();
  EXPECT_LE(BytesOnDisk(), options.cache_bytes);
}

}  // namespace
}  // namespace pcache::worker
