#include <sys/prctl.h>

#include <future>
#include <set>

#include "fabric/rig.h"

namespace pcache::rpc {
namespace {

constexpr size_t kManyParts = 8 * kMiB;

// The parts before it arrive, and then the lender's device refuses.
void SpoilLastKey(pb::Offer& offer) {
  pb::Offer::Part& last = *offer.mutable_parts()->rbegin();
  last.set_key(last.key() ^ 0x55);
}

// Not a test: see PeerProcess.
TEST_F(FabricTest, DISABLED_ServeAsPeer) {
  const std::string file = Variable(PeerProcess::kAddressFile);
  ASSERT_NE(file, "");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::filesystem::remove_all(directory.path());  // It will be killed.
  std::ofstream(file) << address << '\n';
  std::this_thread::sleep_for(10min);
}

TEST_F(FabricTest, AFailureInMidTransferFallsBackToTcpAndRdmaReturns) {
  for (const auto& receiver : {ours, theirs}) {
    ASSERT_TRUE(Eventually([&] { return EchoesByRdma(); }));
    receiver->Meddle(SpoilLastKey);
    const int ran = echoes;
    const auto [sent, received] = EchoAndCount(kManyParts);
    EXPECT_EQ(receiver == ours ? received : sent, 0);
    EXPECT_EQ(echoes, ran + 1);
    EXPECT_GT(receiver->Report().fallbacks(), 0);
    receiver->Meddle(nullptr);
  }
  EXPECT_TRUE(Eventually([&] { return EchoesByRdma(); }));
  EXPECT_TRUE(UsesRdma(ours->Report()));
}

TEST_F(FabricTest, DamagedBytesAreSentAgainByTcp) {
  ours->Meddle([](pb::Offer& offer) { offer.set_crc(offer.crc() + 1); });
  EXPECT_EQ(EchoAndCount(kMiB).second, 0);
  EXPECT_FALSE(UsesRdma(ours->Report()));
  EXPECT_TRUE(ours->Report().last_error().contains("checksum"));
}

TEST_F(FabricTest, APathThatFailsIsLeftAloneForAWhile) {
  FabricOptions options = TestFabricOptions();
  options.first_rest = 1h;
  Use(ours, MeddlingFabric::Started(options));
  int tries = 0;
  ours->Meddle([&](pb::Offer& offer) { offer.set_crc(++tries); });
  for (int i = 0; i < 6; ++i) EXPECT_EQ(EchoAndCount(kMiB).second, 0);
  EXPECT_LE(tries, 2);  // Once for each device.
}

TEST_F(FabricTest, AStallCountsEvenIfTheCallerLeavesBeforeItFails) {
  std::atomic<bool> stalled = false;
  ours->Stall();
  ours->Meddle([&](pb::Offer&) {
    std::this_thread::sleep_for(100ms);
    stalled = true;
  });
  const CancelScope hedged([&] { return stalled.load(); });
  EXPECT_TRUE(FailsWith(Echo(kMiB), Code::kInterrupted));
  EXPECT_TRUE(Eventually([&] { return theirs->Report().last_error().contains("too long"); }));
}

TEST_F(FabricTest, ADeviceThatKeepsFailingIsOpenedAfresh) {
  const auto endpoints = [&] {
    std::set<std::string> all;
    for (int i = 0; i < 2; ++i) {
      const auto lending =
          theirs->Lend({.id = 99, .kind = ours->self().kind}, AsBytes(bytes).first(kMiB));
      if (lending) all.insert(lending->offer().endpoint());
    }
    return all;
  };
  const std::set<std::string> before = endpoints();
  for (const auto& each : {ours, theirs})
    each->Meddle([](pb::Offer& offer) { offer.set_crc(offer.crc() + 1); });
  EXPECT_TRUE(Eventually(
      [&] {
        EXPECT_TRUE(Must(Echo(kMiB)));
        return !std::ranges::includes(before, endpoints());
      },
      120s));
  for (const auto& each : {ours, theirs}) each->Meddle(nullptr);
  EXPECT_TRUE(Eventually([&] { return EchoesByRdma(); }, 120s));
}

class PeerTest : public FabricTest {
 public:
  PeerTest() {
    FabricOptions options = TestFabricOptions();
    options.patience = 3s;
    options.memory_bytes = 16 * kMiB;  // So that buffers which were lost would be missed.
    Use(MeddlingFabric::Started(options), theirs);
    dial.silence = 5s;
  }

  void Meet(const PeerProcess& peer) {
    channel = Dial({peer.address()}, dial);
    ASSERT_TRUE(Eventually([&] { return EchoesByRdma(kManyParts); }, 120s));
  }
};

TEST_F(PeerTest, APeerKilledAfterItsOfferFailsOnlyThatCall) {
  PeerProcess peer;
  Meet(peer);
  ours->Meddle([&](pb::Offer&) { peer.Kill(); });
  EXPECT_TRUE(FailsWith(Echo(kManyParts), Code::kUnreachable));
  ours->Meddle(nullptr);
  Meet(PeerProcess());
}

TEST_F(PeerTest, APeerKilledAtAnyMomentGivesAnErrorAndNeverWrongBytes) {
  for (const double share : {0.1, 0.3, 0.6, 0.8}) {
    PeerProcess peer;
    Meet(peer);
    const Instant began = Now();
    ASSERT_TRUE(Must(Echo(kManyParts)));
    const auto delay = (Now() - began) * share;
    auto last = std::async(std::launch::async, [&] {
      Result<bool> echoed = true;
      while (echoed.value_or(false)) echoed = Echo(kManyParts);
      return echoed;
    });
    std::this_thread::sleep_for(delay);
    peer.Kill();
    EXPECT_TRUE(FailsWith(last.get(), Code::kUnreachable));
  }
}

TEST_F(PeerTest, ADeviceCanBeClosedWithReadsThatNeverEnded) {
  PeerProcess peer;
  Meet(peer);
  ours->Meddle([&](pb::Offer&) { peer.Freeze(); });
  const Result<bool> echoed = Echo(kManyParts);
  EXPECT_TRUE(echoed ? *echoed : Is(echoed, Code::kUnreachable));
  const std::weak_ptr<Fabric> closed = ours;
  Use(MeddlingFabric::Started(), theirs);
  EXPECT_TRUE(closed.expired());
  peer.Kill();
  EXPECT_TRUE(EchoesByRdma());
}

TEST_F(PeerTest, AReadThatWasGivenUpNeverLandsInTheCallersMemory) {
  const PeerProcess peer;
  Meet(peer);
  ours->Meddle([&](pb::Offer&) { peer.Freeze(); });
  std::string room(kMiB, '\0');
  Payload payload{.request = AsBytes(bytes).first(kMiB), .reply = AsBuffer(room)};
  // A real device answers for a process that is frozen.
  const auto reply = channel->Call(kEcho, {}, payload);
  EXPECT_TRUE(reply ? room == bytes.substr(0, kMiB) : Is(reply, Code::kUnreachable));
  std::ranges::fill(room, 'x');
  ours->Meddle(nullptr);
  peer.Thaw();
  Meet(peer);
  EXPECT_TRUE(room == std::string(kMiB, 'x'));
}

}  // namespace
}  // namespace pcache::rpc
