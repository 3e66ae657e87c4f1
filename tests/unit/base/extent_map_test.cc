#include "base/extent_map.h"

#include <gtest/gtest.h>

#include <optional>
#include <random>

namespace pcache {
namespace {

TEST(ExtentMap, JoinsAppendsToOneBlob) {
  ExtentMap map;
  const BlobId blob{1, 2};
  for (uint64_t offset = 0; offset < 1000; offset += 100) map.Overlay({offset, 100, blob, offset});
  EXPECT_EQ(map.All(), (std::vector<Extent>{{0, 1000, blob, 0}}));
}

TEST(ExtentMap, AgreesWithAByteByByteModel) {
  constexpr uint64_t kSize = 200;
  using Place = std::optional<std::pair<uint64_t, uint64_t>>;
  std::mt19937_64 random(7);
  ExtentMap map;
  std::vector<Place> model(kSize);
  for (int step = 0; step < 2000; ++step) {
    const uint64_t offset = random() % kSize;
    const Extent extent{offset,
                        random() % std::min<uint64_t>(kSize - offset + 1, 30),
                        {0, 1 + (random() % 2)},
                        offset + (random() % 2)};
    const bool erase = random() % 4 == 0;
    erase ? map.Erase(extent.range()) : map.Overlay(extent);
    for (uint64_t i = 0; i < extent.length; ++i) {
      model[offset + i] = erase ? Place() : Place({extent.blob.low, extent.blob_offset + i});
    }

    std::vector<Place> seen(kSize);
    uint64_t bytes = 0;
    uint64_t fingerprint = 0;
    for (const Extent& each : map.All()) {
      for (uint64_t i = 0; i < each.length; ++i, ++bytes) {
        seen[each.offset + i] = {each.blob.low, each.blob_offset + i};
        fingerprint += each.Within({each.offset + i, 1}).Fingerprint();
      }
    }
    ASSERT_EQ(seen, model) << "step " << step;
    ASSERT_EQ(map.bytes(), bytes);
    ASSERT_EQ(map.fingerprint(), fingerprint);
  }
}

}  // namespace
}  // namespace pcache
