#include "client/read_ahead.h"

#include <gtest/gtest.h>

#include "base/extent_map.h"

namespace pcache::client {
namespace {

constexpr uint64_t kFileBytes = kGiB;
constexpr uint64_t kReadBytes = 128 * kKiB;

// Tracks what a cache would have fetched.
class Watched {
 public:
  void Read(uint64_t offset, uint64_t length) {
    for (uint64_t at = offset; at < offset + length; at += kReadBytes) {
      const ByteRange read{at, std::min(kReadBytes, offset + length - at)};
      if (fetched_.Slice(read).empty()) ++misses;
      if (const auto ahead = read_ahead_.Observe(read, kFileBytes)) Fetch(*ahead);
      Fetch(read);
    }
  }

  [[nodiscard]] uint64_t fetched_bytes() const { return fetched_.bytes(); }

  int misses = 0;

 private:
  void Fetch(ByteRange range) { fetched_.Overlay({range.offset, range.length, {}, range.offset}); }

  ReadAhead read_ahead_{256 * kMiB};
  ExtentMap fetched_;
};

TEST(ReadAhead, StaysFarAheadOfASequentialReader) {
  Watched file;
  file.Read(0, 64 * kMiB);
  EXPECT_EQ(file.misses, 1);
  EXPECT_GE(file.fetched_bytes(), 300 * kMiB);
  EXPECT_LE(file.fetched_bytes(), 320 * kMiB);
}

TEST(ReadAhead, FollowsEightStreamsAtOnce) {
  Watched file;
  for (uint64_t step = 0; step < kFileBytes / 8; step += kReadBytes) {
    for (uint64_t thread = 0; thread < 8; ++thread) {
      file.Read((thread * kFileBytes / 8) + step, kReadBytes);
    }
  }
  EXPECT_LE(file.misses, 8 * 2);
}

TEST(ReadAhead, FetchesLittleMoreThanAScatteredEighth) {
  for (const uint64_t piece : {4 * kKiB, 64 * kKiB, kMiB, 4 * kMiB}) {
    for (const bool backwards : {false, true}) {
      Watched file;
      for (uint64_t at = 0; at < kFileBytes; at += 8 * piece) {
        file.Read(backwards ? kFileBytes - at - piece : at, piece);
        if (at > 4096 * piece) break;
      }
      const uint64_t wanted = std::min(kFileBytes / 8, 514 * piece);
      EXPECT_LE(file.fetched_bytes(), wanted * 13 / 10) << piece << " backwards: " << backwards;
    }
  }
}

TEST(ReadAhead, FetchesASmallFileWholeOnce) {
  ReadAhead read_ahead(256 * kMiB);
  EXPECT_EQ(read_ahead.Observe({0, 4096}, kMiB), (ByteRange{0, kMiB}));
  EXPECT_EQ(read_ahead.Observe({4096, 4096}, kMiB), std::nullopt);
}

}  // namespace
}  // namespace pcache::client
