#include "preload/slot_table.h"

#include <gtest/gtest.h>

#include <memory>
#include <thread>
#include <vector>

namespace pcache::preload {
namespace {

struct Number {
  uint64_t value = 0;

  // So that different keys have equal hashes.
  [[nodiscard]] uint64_t Hash() const { return value / 2; }
  bool operator==(const Number&) const = default;
};

using Table = SlotTable<Number, std::shared_ptr<uint64_t>, 4>;
constexpr int64_t kStart = 1'000'000;
constexpr int64_t kLater = kStart + Table::kPatience;

class SlotTableTest : public testing::Test {
 protected:
  void TearDown() override {
    table_.DropIdle(INT64_MAX, 0);
    EXPECT_EQ(alive_, 0);
  }

  Table::Hold Get(uint64_t key, int64_t now) {
    return table_.FindOrMake({key}, now, [&] {
      ++made_;
      ++alive_;
      return std::optional(std::shared_ptr<uint64_t>(new uint64_t(key), [this](uint64_t* value) {
        --alive_;
        delete value;
      }));
    });
  }

  Table table_;
  std::atomic<int> made_ = 0;
  std::atomic<int> alive_ = 0;
};

TEST_F(SlotTableTest, MakesEachValueOnce) {
  for (const uint64_t key : {0, 1, 2, 0, 1, 2}) EXPECT_EQ(**Get(key, kStart), key);
  EXPECT_EQ(made_, 3);
}

TEST_F(SlotTableTest, RemembersAFailureForAWhile) {
  EXPECT_FALSE(table_.FindOrMake({7}, kStart, [] { return std::nullopt; }));
  EXPECT_FALSE(Get(7, kLater - 1));
  EXPECT_TRUE(Get(7, kLater));
}

TEST_F(SlotTableTest, TurnsAwayACallerWhoWouldHaveToWait) {
  EXPECT_FALSE(table_.FindOrMake({7}, kStart, [&] {
    EXPECT_FALSE(Get(7, kStart));
    // By then the maker may have been left behind by a fork.
    EXPECT_TRUE(Get(7, kLater));
    return std::nullopt;
  }));
}

TEST_F(SlotTableTest, DisplacesOnlyWhatIsIdleAndNotHeld) {
  const Table::Hold held = Get(0, kStart);
  for (const uint64_t key : {1, 2, 3}) EXPECT_TRUE(Get(key, kStart));
  EXPECT_FALSE(Get(4, kLater - 1));

  for (const uint64_t key : {4, 5, 6}) EXPECT_TRUE(Get(key, kLater));
  EXPECT_FALSE(Get(7, kLater));
  EXPECT_EQ(**held, 0);
  EXPECT_EQ(alive_, 4);
}

TEST_F(SlotTableTest, DropsOnlyWhatIsIdleAndNotHeld) {
  const Table::Hold held = Get(0, kStart);
  EXPECT_TRUE(Get(2, kStart));
  EXPECT_TRUE(Get(4, kStart));
  EXPECT_TRUE(Get(4, kStart + 1));

  table_.DropIdle(kStart + 50, 50);
  EXPECT_EQ(alive_, 2);
  EXPECT_TRUE(Get(0, kLater) && Get(4, kLater));
  EXPECT_EQ(made_, 3);
}

TEST_F(SlotTableTest, ThreadsGetTheirOwnValuesWhileOthersAreDropped) {
  std::atomic<int64_t> clock = kStart;
  std::vector<std::jthread> threads;
  for (uint64_t step = 1; step <= 4; ++step) {
    threads.emplace_back([&, step] {
      for (uint64_t round = 0; round < 20'000; ++round) {
        const uint64_t key = round * step % 11;
        if (const Table::Hold hold = Get(key, clock += 300)) {
          ASSERT_EQ(**hold, key);
        }
        if (round % 64 == 0) table_.DropIdle(clock, 0);
      }
    });
  }
  threads.clear();
  EXPECT_GT(made_, 1000);
}

}  // namespace
}  // namespace pcache::preload
