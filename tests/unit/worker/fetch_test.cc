#include <future>

#include "worker/rig.h"

namespace pcache::worker {
namespace {

using Fetching = WorkerRig;

TEST_F(Fetching, ReadsAnyRangeOfAnySizeAndFetchesItOnce) {
  Boot();
  std::mt19937_64 random(1);
  uint64_t total = 0;
  for (const size_t size : {1UL, 4097UL, 64 * kKiB, 300'000UL, kMiB - 1, kMiB, (5 * kMiB) + 17}) {
    const pb::Blob blob = Object(std::to_string(size), size);
    for (int i = 0; i < 20; ++i) {
      const uint64_t offset = random() % size;
      const uint64_t length = 1 + (random() % std::min(size - offset, 3 * kMiB));
      ASSERT_TRUE(Must(Read(blob, offset, length)) ==
                  origin->Contents(blob.key()).substr(offset, length));
    }
    EXPECT_TRUE(ReadsRight(blob));
    total += size;
  }
  EXPECT_EQ(origin->bytes, total);
}

TEST_F(Fetching, ARandomReadFetchesOneBlock) {
  Boot();
  const pb::Blob blob = Object("large", 4 * kMiB);
  Must(Read(blob, (3 * kMiB) + 5000, 4096));
  EXPECT_EQ(origin->bytes, 64 * kKiB);
  EXPECT_EQ(Stat(blob).cached_bytes(), 64 * kKiB);
}

TEST_F(Fetching, ManyReadersShareOneRequest) {
  Boot();
  const pb::Blob blob = Object("shared", 200'000);
  origin->Hold("");
  std::vector<std::future<bool>> readers(8);
  for (auto& reader : readers) {
    reader = std::async(std::launch::async, [&] { return ReadsRight(blob); });
  }
  ASSERT_TRUE(Eventually([&] { return Report().miss_bytes() == 8 * blob.size(); }));
  origin->Hold(std::nullopt);
  for (auto& reader : readers) EXPECT_TRUE(reader.get());
  EXPECT_EQ(origin->requests, 1);
}

TEST_F(Fetching, ReadAheadRunsInParallelAndHoldsUpNoReader) {
  Boot();
  const pb::Blob large = Object("slow", 24 * kMiB);
  const pb::Blob small = Object("urgent", 1000);
  origin->Hold("slow");
  EXPECT_EQ(Must(Fetch(pb::FetchBlobsRequest::READ_AHEAD, {large})), 1);
  ASSERT_TRUE(Eventually([&] { return origin->requests >= 16; }));
  EXPECT_TRUE(ReadsRight(small));
  origin->Hold(std::nullopt);
  EXPECT_TRUE(ReadsRight(large));
  EXPECT_EQ(origin->bytes, large.size() + small.size());
}

TEST_F(Fetching, AReaderOvertakesQueuedGuesses) {
  Boot();
  std::vector<pb::Blob> blobs;
  blobs.reserve(201);
  for (int i = 0; i < 200; ++i) blobs.push_back(Object("slow" + std::to_string(i), 1000));
  blobs.push_back(Object("last", 1000));
  origin->Hold("slow");
  EXPECT_EQ(Must(Fetch(pb::FetchBlobsRequest::GUESS, blobs)), blobs.size());
  EXPECT_TRUE(ReadsRight(blobs.back()));
  origin->Hold(std::nullopt);
  ASSERT_TRUE(Eventually([&] { return Report().blobs() == blobs.size(); }));
  EXPECT_EQ(origin->requests, blobs.size());
}

TEST_F(Fetching, AReadWaitsOutAnOutage) {
  Boot();
  const pb::Blob blob = Object("a", 1000);
  origin->FailWith(Code::kUnavailable);
  auto reader = std::async(std::launch::async, [&] { return ReadsRight(blob); });
  ASSERT_TRUE(Eventually([&] { return origin->requests >= 2; }));
  origin->FailWith(std::nullopt);
  EXPECT_TRUE(reader.get());
}

TEST_F(Fetching, AReadGivesUpOnAnOriginThatFailsOrHangs) {
  options.origin_patience = 100ms;
  Boot();
  const pb::Blob blob = Object("a", 1000);
  origin->FailWith(Code::kUnavailable);
  EXPECT_TRUE(FailsWith(Read(blob, 0, 10), Code::kUnavailable));
  origin->Hold("");
  EXPECT_TRUE(FailsWith(Read(blob, 0, 10), Code::kUnavailable));
  const CancelScope cancelled([] { return true; });
  EXPECT_TRUE(FailsWith(Read(blob, 0, 10), Code::kInterrupted));
}

TEST_F(Fetching, RefusesWhatCannotBeServed) {
  Boot();
  pb::Blob blob = Object("a", 1000);
  EXPECT_TRUE(FailsWith(Read(blob, 999, 2), Code::kInvalid));
  EXPECT_TRUE(FailsWith(Read(blob, UINT64_MAX, 2), Code::kTooLarge));
  EXPECT_TRUE(FailsWith(Read(Written(), 0, 1), Code::kNotCached));
  EXPECT_TRUE(FailsWith(Read(pb::Blob(), 0, 1), Code::kInvalid));
  blob.set_version("v0");
  EXPECT_TRUE(FailsWith(Read(blob, 0, 1), Code::kStale));
  EXPECT_TRUE(FailsWith(Fetch(pb::FetchBlobsRequest::WARM, {blob}), Code::kStale));
}

TEST_F(Fetching, WarmingCachesEverythingOrSaysItDoesNotFit) {
  options.cache_bytes = 8 * kMiB;
  Boot();
  const pb::Blob fits = Object("fits", 6 * kMiB);
  Must(Fetch(pb::FetchBlobsRequest::WARM, {fits}));
  EXPECT_EQ(Stat(fits).cached_bytes(), fits.size());
  EXPECT_TRUE(
      FailsWith(Fetch(pb::FetchBlobsRequest::WARM, {Object("large", 12 * kMiB)}), Code::kNoSpace));
  EXPECT_LE(origin->bytes, 18 * kMiB);
}

TEST_F(Fetching, AWrittenBlobMayBeLongerOrShorterThanItsObject) {
  options.cache_bytes = 16 * kMiB;
  Boot();
  const std::string bytes = RandomBytes((3 * kMiB) + 5000, 1);
  const pb::Blob shorter = Object("shorter", bytes.substr(0, (3 * kMiB) + 100));
  pb::Blob longer = Object("longer", bytes);
  longer.set_id(shorter.id());
  Must(Append(shorter, 0, bytes));
  Release(shorter);
  EXPECT_TRUE(ReadsRight(shorter));
  EXPECT_EQ(origin->bytes, 0);
  EXPECT_TRUE(FailsWith(Borrow(shorter), Code::kNotCached));

  FlipByteInEveryDataFile(3 * kMiB);
  EXPECT_TRUE(ReadsRight(shorter));
  EXPECT_TRUE(ReadsRight(longer));
  EXPECT_TRUE(ReadsRight(shorter));
}

}  // namespace
}  // namespace pcache::worker
