#include <future>
#include <set>

#include "fabric/rig.h"

namespace pcache::rpc {
namespace {

TEST(FabricChoice, IsParsedOrRefused) {
  EXPECT_FALSE(Must(ParseFabricChoice("off")).MayFindDevices());
  EXPECT_EQ(Must(ParseFabricChoice("verbs:mlx5_0, mlx5_1")).devices,
            (std::vector<std::string>{"mlx5_0", "mlx5_1"}));
  for (const char* bad : {"", "on", "mlx5_0", "verbs:", "verbs: ,a", "auto:mlx5_0", ":a"}) {
    EXPECT_TRUE(FailsWith(ParseFabricChoice(bad), Code::kInvalid)) << bad;
  }
}

TEST_F(FabricTest, LargePayloadsGoByRdmaAndSmallOnesByTcp) {
  for (const size_t size :
       {64 * kKiB, kMiB - 1, kMiB, kMiB + 1, (5 * kMiB) + 7, kMaxPayloadBytes}) {
    EXPECT_TRUE(EchoesByRdma(size)) << size << ours->Report().last_error();
  }
  EXPECT_TRUE(EchoesByTcp((64 * kKiB) - 1));
  EXPECT_TRUE(UsesRdma(ours->Report()));
  EXPECT_EQ(ours->Report().fallbacks(), 0);
  EXPECT_EQ(ours->Report().tcp_sent_bytes(), (64 * kKiB) - 1);
  EXPECT_EQ(theirs->Report().rdma_received_bytes(), ours->Report().rdma_sent_bytes());
}

TEST_F(FabricTest, PayloadsSpreadOverTheDevices) {
  std::set<std::string> endpoints;
  ours->Meddle([&](pb::Offer& offer) { endpoints.insert(offer.endpoint()); });
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(EchoesByRdma());
  EXPECT_EQ(endpoints.size(), 2);
}

TEST_F(FabricTest, AClientOpensItsDevicesOnlyOnceItHasAPayloadForAServerWithSome) {
  const auto lazy = std::make_shared<MeddlingFabric>(TestFabricOptions());
  Use(lazy, nullptr);
  EXPECT_TRUE(EchoesByTcp());
  Use(lazy, MeddlingFabric::Started());
  EXPECT_EQ(lazy->Report().obstacle(), "no worker has offered RDMA");
  EXPECT_TRUE(Eventually([&] { return EchoesByRdma(); }));
}

TEST_F(FabricTest, TcpServesWhereEitherEndLacksADevice) {
  FabricOptions options = TestFabricOptions();
  options.choice.devices = {"absent"};
  const auto lacking = std::make_shared<MeddlingFabric>(options);
  lacking->Start();
  ASSERT_TRUE(
      Eventually([&] { return lacking->Report().obstacle().contains("no device 'absent'"); }));
  const auto able = ours;
  Use(able, lacking);
  EXPECT_TRUE(EchoesByTcp());
  Use(lacking, able);
  EXPECT_TRUE(EchoesByTcp());
  EXPECT_FALSE(UsesRdma(lacking->Report()));
}

TEST_F(FabricTest, NothingGoesInTheClearUnderTls) {
  serve.tls = true;
  Use(ours, theirs);
  EXPECT_TRUE(EchoesByTcp());
}

TEST_F(FabricTest, WhatOutgrowsThePoolGoesByTcp) {
  FabricOptions options = TestFabricOptions();
  options.memory_bytes = 4 * kMiB;
  Use(MeddlingFabric::Started(options), theirs);
  EXPECT_TRUE(EchoesByRdma(2 * kMiB));
  // A receiver can take any size, a part at a time.
  EXPECT_EQ(EchoAndCount(7 * kMiB), std::pair(size_t{0}, size_t{7 * kMiB}));

  std::vector<std::future<Result<bool>>> crowd;
  crowd.reserve(12);
  for (size_t i = 0; i < 12; ++i) {
    crowd.push_back(std::async(std::launch::async, [this, i] {
      return Echo(kMiB + i).value_or(false) ? Echo(kMiB + i) : false;
    }));
  }
  for (auto& each : crowd) EXPECT_TRUE(Must(each.get()));
  EXPECT_EQ(ours->Report().fallbacks(), 0);
}

TEST_F(FabricTest, AForkedChildUsesTcpAndLeavesItsParentsDevicesAlone) {
  ASSERT_TRUE(EchoesByRdma());
  EXPECT_TRUE(InChild([&] { return EchoesByTcp() && EchoesByTcp() && !HasFailure(); }));
  EXPECT_TRUE(EchoesByRdma());
}

TEST_F(FabricTest, TheProgramKeepsItsSignalsAndItsEnvironment) {
  for (const int number : {SIGINT, SIGTERM}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
  }
  EXPECT_EQ(Variable("FI_MR_CACHE_MAX_COUNT"), "");
}

}  // namespace
}  // namespace pcache::rpc
