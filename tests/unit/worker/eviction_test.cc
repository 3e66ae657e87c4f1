#include "worker/eviction.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "worker/blob_table.h"

namespace pcache::worker {
namespace {

// A cache with no bytes in it: files are numbers, each made of equal items.
class Simulation {
 public:
  Simulation(uint64_t capacity, uint64_t item_bytes, uint64_t items_per_file)
      : capacity_(capacity), item_bytes_(item_bytes), items_per_file_(items_per_file) {
    eviction_.Configure(capacity, UINT32_MAX, 4 * kMiB);
  }

  // Returns the share of hits.
  double Read(const std::vector<uint64_t>& files) {
    uint64_t misses = 0;
    for (const uint64_t file : files) {
      const uint64_t end = (file + 1) * items_per_file_;
      for (uint64_t key = file * items_per_file_, ahead = key; key < end; ++key) {
        misses += Bring(key, Arrival::kDemand);
        ahead = std::max(ahead, key + 1);
        while (ahead < end && eviction_.RoomFor(Arrival::kReadAhead) >= item_bytes_) {
          misses += Bring(ahead++, Arrival::kReadAhead);
        }
        eviction_.Touch(items_.at(key), item_bytes_, true);
        eviction_.Consume(items_.at(key));
      }
    }
    return 1 - (static_cast<double>(misses) / static_cast<double>(files.size() * items_per_file_));
  }

  double Epoch(uint64_t first, uint64_t count, bool shuffled = true) {
    std::vector<uint64_t> files(count);
    std::iota(files.begin(), files.end(), first);
    if (shuffled) std::ranges::shuffle(files, random_);
    return Read(files);
  }

  void Write(uint64_t file) {
    for (uint64_t i = 0; i < items_per_file_; ++i) {
      Bring((file * items_per_file_) + i, Arrival::kWritten);
    }
  }

 private:
  struct Keyed : Eviction::Item {
    uint64_t key = 0;
  };

  uint64_t Bring(uint64_t key, Arrival arrival) {
    if (items_.contains(key)) return 0;
    while ((items_.size() + 1) * item_bytes_ > capacity_) {
      auto& victim = static_cast<Keyed&>(*eviction_.Victim());
      eviction_.Evict(victim, HashOf({}, victim.key));
      items_.erase(victim.key);
    }
    Keyed& item = items_[key];
    item.key = key;
    eviction_.Add(item, HashOf({}, key));
    eviction_.Resize(item, item_bytes_);
    eviction_.Place(item, arrival);
    return 1;
  }

  const uint64_t capacity_;
  const uint64_t item_bytes_;
  const uint64_t items_per_file_;
  Eviction eviction_;
  std::map<uint64_t, Keyed> items_;
  std::mt19937_64 random_{1};
};

struct Dataset {
  uint64_t files;
  uint64_t item_bytes;
  uint64_t items_per_file;
  bool shuffled = true;
};

class Epochs : public ::testing::TestWithParam<Dataset> {};

TEST_P(Epochs, HitAsOftenAsTheCacheIsLargeAndThenYieldToANewDataset) {
  const auto [files, item_bytes, items_per_file, shuffled] = GetParam();
  Simulation cache(files * item_bytes * items_per_file * 4 / 10, item_bytes, items_per_file);
  cache.Epoch(0, files, shuffled);
  for (int epoch = 2; epoch <= 6; ++epoch) {
    EXPECT_GE(cache.Epoch(0, files, shuffled), 0.36) << "epoch " << epoch;
  }
  cache.Epoch(files, files, shuffled);
  cache.Epoch(files, files, shuffled);
  for (int epoch = 3; epoch <= 5; ++epoch) {
    EXPECT_GE(cache.Epoch(files, files, shuffled), 0.36) << "new epoch " << epoch;
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, Epochs,
                         ::testing::Values(Dataset{5000, 16 * kKiB, 1}, Dataset{400, 256 * kKiB, 1},
                                           Dataset{200, 2 * kMiB, 1}, Dataset{80, 2 * kMiB, 4},
                                           Dataset{20, 2 * kMiB, 64},
                                           Dataset{80, 2 * kMiB, 4, false}));

TEST(EvictionPolicy, AHotSetOutlastsAScan) {
  Simulation cache(1000 * kBlockBytes, kBlockBytes, 1);
  for (int i = 0; i < 3; ++i) cache.Epoch(0, 500);
  cache.Epoch(1000, 10'000);
  EXPECT_EQ(cache.Epoch(0, 500), 1);
}

TEST(EvictionPolicy, WhatWasReadOnceLongAgoMakesWayAtOnce) {
  Simulation cache(1000 * kBlockBytes, kBlockBytes, 1);
  cache.Epoch(0, 3000);
  cache.Epoch(5000, 300);
  EXPECT_EQ(cache.Epoch(5000, 300), 1);
}

TEST(EvictionPolicy, FreshWritesStayWarmInAFullCache) {
  Simulation cache(100 * kChunkBytes, kChunkBytes, 10);
  for (int i = 0; i < 3; ++i) cache.Epoch(0, 25);
  cache.Write(100);
  cache.Write(101);
  EXPECT_EQ(cache.Read({100, 101}), 1);
}

}  // namespace
}  // namespace pcache::worker
