#include "placement/rendezvous.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

namespace pcache::placement {
namespace {

using ::testing::ElementsAre;

constexpr uint32_t kStripes = 20'000;
constexpr BlobId kBlob{0x0123456789abcdef, 0x1122334455667788};

std::vector<WorkerId> Ids(const std::vector<Candidate>& candidates) {
  std::vector<WorkerId> ids;
  ids.reserve(candidates.size());
  for (const Candidate& candidate : candidates) ids.push_back(candidate.id);
  return ids;
}

WorkerId OwnerOf(const std::vector<Candidate>& workers, uint32_t stripe) {
  return Rank(workers, kBlob, stripe, 1).at(0).id;
}

// Worked out apart from this code, with libxxhash and the formula alone. If they change, an upgrade
// moves every cached byte.
TEST(Placement, TheHashIsAFormat) {
  constexpr WorkerId kBig = 0xfedcba9876543210;
  const std::vector<Candidate> workers = {{1, 100}, {2, 100}, {3, 200}, {4, 50}, {kBig, 100}};
  EXPECT_THAT(Ids(Rank(workers, kBlob, 0, 5)), ElementsAre(3, 4, kBig, 1, 2));
  EXPECT_THAT(Ids(Rank(workers, kBlob, 1, 5)), ElementsAre(3, 2, 1, kBig, 4));
  EXPECT_THAT(Ids(Rank(workers, kBlob, 2, 5)), ElementsAre(1, 2, kBig, 4, 3));
  EXPECT_THAT(Ids(Rank(workers, kBlob, 3, 2)), ElementsAre(2, kBig));
  EXPECT_THAT(Ids(Rank(workers, kBlob, 65535, 9)), ElementsAre(1, kBig, 3, 4, 2));
}

TEST(Placement, SharesFollowWeights) {
  const std::vector<Candidate> workers = {{1, 1}, {2, 2}, {3, 3}, {4, 4}};
  std::map<WorkerId, double> shares;
  for (uint32_t stripe = 0; stripe < kStripes; ++stripe) {
    shares[OwnerOf(workers, stripe)] += 1.0 / kStripes;
  }
  for (const Candidate& worker : workers) {
    EXPECT_NEAR(shares[worker.id], static_cast<double>(worker.weight) / 10, 0.015) << worker.id;
  }
}

TEST(Placement, ANewWorkerTakesOnlyItsShareAndTheOldOwnerComesNext) {
  const std::vector<Candidate> before = {{1, 10}, {2, 10}, {3, 20}};
  const std::vector<Candidate> after = {{4, 10}, {3, 20}, {2, 10}, {1, 10}};
  double moved = 0;
  for (uint32_t stripe = 0; stripe < kStripes; ++stripe) {
    const std::vector<WorkerId> ranked = Ids(Rank(after, kBlob, stripe, 2));
    ASSERT_EQ(ranked[ranked[0] == 4 ? 1 : 0], OwnerOf(before, stripe));
    if (ranked[0] == 4) moved += 1.0 / kStripes;
  }
  EXPECT_NEAR(moved, 0.2, 0.015);
}

TEST(Placement, NoWorkersRankAsNone) { EXPECT_TRUE(Rank({}, kBlob, 0, 3).empty()); }

TEST(Placement, CopiesGoToOtherRacksWhileThereAreAny) {
  const std::vector<Candidate> ranked = {
      {1, 1, "a"}, {2, 1, "a"}, {3, 1, "b"}, {4, 1, "b"}, {5, 1, "c"}};
  const auto head = std::span(ranked).subspan(1, 1);
  EXPECT_THAT(Ids(ChooseHolders(ranked, head, 1)), ElementsAre(3));
  EXPECT_THAT(Ids(ChooseHolders(ranked, head, 2)), ElementsAre(3, 5));
  EXPECT_THAT(Ids(ChooseHolders(ranked, head, 9)), ElementsAre(3, 5, 1, 4));
  EXPECT_THAT(Ids(ChooseHolders(ranked, {}, 2)), ElementsAre(1, 3));
}

TEST(Placement, AWorkerWithoutARackIsOneOfItsOwn) {
  const std::vector<Candidate> ranked = {{1, 1}, {2, 1}, {3, 1, "a"}};
  EXPECT_THAT(Ids(ChooseHolders(ranked, std::span(ranked).first(1), 1)), ElementsAre(2));
}

}  // namespace
}  // namespace pcache::placement
