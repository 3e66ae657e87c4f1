#include <cerrno>

#include "base/hash.h"
#include "base/ids.h"
#include "base/lru_cache.h"
#include "base/text.h"
#include "support/results.h"

namespace pcache {
namespace {

TEST(Hashes, MatchThePublishedCheckValues) {
  EXPECT_EQ(Crc32c(AsBytes("123456789")), 0xe3069283);
  EXPECT_EQ(Crc32c(AsBytes("6789"), Crc32c(AsBytes("12345"))), 0xe3069283);
  EXPECT_EQ(Crc32c({}), 0);
  EXPECT_EQ(Hash64(""), 0x2d06800538d394c2);
}

TEST(Hashes, ChecksumsOfPartsJoinToThatOfTheWhole) {
  std::string text;
  while (text.size() < 300'000) text += std::to_string(text.size());
  const ByteView whole = AsBytes(text);
  for (const size_t cut : {0UL, 1UL, 4095UL, 65536UL, whole.size() - 65536, whole.size()}) {
    const ByteView second = whole.subspan(cut);
    EXPECT_EQ(JoinCrc32c(Crc32c(whole.first(cut)), Crc32c(second), second.size()), Crc32c(whole));
  }
}

TEST(BlobIds, RoundTripAndTellVersionsApart) {
  const BlobId id{0x0102030405060708, 0xff};
  EXPECT_EQ(id.hex(), "010203040506070800000000000000ff");
  EXPECT_EQ(BlobId::FromBytes(id.bytes()), id);
  EXPECT_FALSE(BlobId::FromBytes("too short"));
  EXPECT_NE(BlobId::Random(), BlobId::Random());
  EXPECT_EQ(BlobId::OfObject(1, "a", "bc"), BlobId::OfObject(1, "a", "bc"));
  EXPECT_NE(BlobId::OfObject(1, "a", "bc"), BlobId::OfObject(1, "ab", "c"));
  EXPECT_NE(BlobId::OfObject(1, "a", "bc"), BlobId::OfObject(2, "a", "bc"));
}

TEST(BigEndian, SortsAsNumbersDo) {
  EXPECT_LT(BigEndian(255), BigEndian(256));
  EXPECT_LT(BigEndian(127), BigEndian(128));
  EXPECT_EQ(FromBigEndian(BigEndian(UINT64_MAX - 1) + "tail"), UINT64_MAX - 1);
}

TEST(Text, ControlCharactersCannotReachATerminal) {
  EXPECT_EQ(Printable("a\nb\x1b[2J\x7f é"), "a\\x0ab\\x1b[2J\\x7f é");
}

TEST(Text, SplitAndTrimDropEmptiness) {
  EXPECT_THAT(Split("/a//b/", '/'), ::testing::ElementsAre("a", "b"));
  EXPECT_TRUE(Split("", '/').empty());
  EXPECT_EQ(Trim(" \ta b\r\n"), "a b");
  EXPECT_EQ(Trim("  "), "");
}

TEST(Results, AnErrorTellsItsStoryOnTheWayUp) {
  const auto inner = []() -> Result<int> { return FailErrno(ENOSPC, "write a"); };
  const auto outer = [&]() -> Result<int> { return PCACHE_TRY(inner()) + 1; };
  const Status failed = Wrap(outer().error(), "save");
  EXPECT_TRUE(Is(failed, Code::kNoSpace));
  EXPECT_EQ(failed.error().message, "save: write a: No space left on device");
}

TEST(LruCache, ForgetsTheLeastRecentlyUsedByCost) {
  LruCache<int, int> cache(10);
  cache.Put(1, 10, 4);
  cache.Put(2, 20, 4);
  ASSERT_NE(cache.Find(1), nullptr);
  cache.Put(3, 30, 4);
  EXPECT_EQ(cache.Find(2), nullptr);
  cache.Put(1, 11, 1);
  EXPECT_EQ(*cache.Find(1), 11);
  EXPECT_EQ(cache.cost(), 5);
  cache.Put(4, 40, 99);
  EXPECT_EQ(*cache.Find(4), 40);
  EXPECT_EQ(cache.cost(), 99);
}

TEST(LruCache, SweepingKeepsItNearTheSizeOfWhatIsAlive) {
  LruCache<uint64_t, int> cache(1'000'000);
  for (int step = 0; step < 20'000; ++step) {
    cache.Sweep([step](uint64_t, int born) { return born >= 10 && born < step - 100; });
    cache.Put(Hash64(std::to_string(step)), step);
  }
  EXPECT_LT(cache.cost(), 300);
  for (const int alive : {0, 9, 19'900})
    EXPECT_NE(cache.Find(Hash64(std::to_string(alive))), nullptr);
}

}  // namespace
}  // namespace pcache
