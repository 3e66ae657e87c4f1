#include "cluster/peer_reader.h"

#include <latch>

#include "base/written_blob.h"
#include "peers/fake_view.h"
#include "rpc/dispatcher.h"

namespace pcache::testing {
namespace {

// Has all of one blob or none of it, and can fetch it.
struct ScriptedWorker {
  ScriptedWorker() {
    calls.Handle(rpc::kReadBlob, std::bind_front(&ScriptedWorker::Read, this));
    calls.Handle(rpc::kStatBlobs,
                 [this](const pb::StatBlobsRequest& request) -> Result<pb::StatBlobsReply> {
                   pb::StatBlobsReply reply;
                   reply.add_states()->set_cached_bytes(has ? request.ranges(0).length() : 0);
                   reply.mutable_states(0)->set_damaged(damaged);
                   return reply;
                 });
  }

  Result<pb::ReadBlobReply> Read(const pb::ReadBlobRequest& request, rpc::Payload& payload) {
    std::ranges::fill(payload.reply, std::byte{0xee});  // A failed call may leave anything.
    if (before_reading) PCACHE_TRY(before_reading(request));
    if (damaged) return Fail(Code::kCorrupt, "injected damage");
    if (!has && request.reach() == pb::NOWHERE) return Fail(Code::kNotCached, "not here");
    if (!has) ++fetches;
    ++served;
    std::ranges::copy(AsBytes(bytes.substr(request.offset(), payload.reply.size())),
                      payload.reply.begin());
    payload.reply_size = payload.reply.size();
    pb::ReadBlobReply reply;
    reply.set_missed(!has);
    reply.set_spread(spread);
    return reply;
  }

  std::string_view bytes;
  bool has = false;
  bool damaged = false;
  uint32_t spread = 1;
  std::function<Status(const pb::ReadBlobRequest&)> before_reading;
  std::atomic<int> fetches = 0;
  std::atomic<int> served = 0;
  rpc::Dispatcher calls;
};

struct PeerReading : ::testing::Test {
  static constexpr size_t kWorkers = 8;
  static constexpr WorkerId kHead = 3;
  static constexpr BlobId kFound{11, 13};
  static constexpr BlobId kWritten = WrittenBlob(MakeLease(1, 99), 5, kHead);

  PeerReading() {
    view.Show(MapOf(kWorkers));
    for (WorkerId id = 1; id < workers.size(); ++id) {
      workers[id].bytes = bytes;
      wires[id].server = &workers[id].calls;
    }
    ranked = view.map()->Rank(kFound, 0, kWorkers);
    request.mutable_blob()->set_id(kFound.bytes());
    request.mutable_blob()->set_key("model");
    request.mutable_blob()->set_size(bytes.size());
  }

  void AskForWritten() {
    request.clear_blob();
    request.mutable_blob()->set_id(kWritten.bytes());
  }
  Status Read(uint64_t offset = 100, size_t length = 1000) {
    request.set_offset(offset);
    out.assign(length, '\0');
    PCACHE_TRY(reader->Read(request, AsBuffer(out)));
    EXPECT_TRUE(out == bytes.substr(offset, length));
    return {};
  }
  [[nodiscard]] int Fetches() const {
    int sum = 0;
    for (const ScriptedWorker& worker : workers) sum += worker.fetches;
    return sum;
  }
  // Neither the head nor among the best ranked.
  [[nodiscard]] WorkerId Outsider() const {
    const std::vector<WorkerId> all = view.map()->Rank(kWritten, 0, kWorkers);
    return all.back() != kHead ? all.back() : all[kWorkers - 2];
  }

  const std::string bytes = RandomBytes(kStripeBytes + (2 * kMiB), 1);
  std::array<ScriptedWorker, kWorkers + 2> workers;
  Wires wires;
  FakeView view{wires};
  std::vector<WorkerId> ranked;
  pb::ReadBlobRequest request;
  std::string out;
  std::unique_ptr<cluster::PeerReader> reader = cluster::NewPeerReader(view, 0);
};

TEST_F(PeerReading, EachStripeComesFromItsOwner) {
  for (WorkerId id = 1; id <= kWorkers; ++id) {
    workers[id].before_reading = [this, id](const pb::ReadBlobRequest& asked) {
      if (asked.reach() == pb::UPSTREAM) {
        EXPECT_EQ(id, view.map()->Rank(kFound, StripeOf(asked.offset()), 1).at(0));
      }
      return Status();
    };
  }
  Must(Read(kStripeBytes - 10, 20));
  EXPECT_EQ(Fetches(), 2);
  Must(Read(5, bytes.size() - 5));
}

TEST_F(PeerReading, PassesOverTheDeadAndTheSuspect) {
  wires[ranked[0]].cut = true;
  view.Suspect(ranked[1]);
  Must(Read());
  EXPECT_EQ(wires[ranked[1]].calls, 0);
  EXPECT_EQ(workers[ranked[2]].fetches, 1);
  EXPECT_EQ(Fetches(), 1);
}

TEST_F(PeerReading, AsksASuspectWhenThereIsNobodyElse) {
  for (const WorkerId id : ranked) wires[id].cut = id != ranked[4];
  view.Suspect(ranked[4]);
  Must(Read());
  wires[ranked[4]].cut = true;
  EXPECT_TRUE(FailsWith(Read(), Code::kUnreachable));
}

TEST_F(PeerReading, TheOriginsTroubleIsNoReasonToAskAnother) {
  workers[ranked[0]].before_reading = [](const auto&) -> Status {
    return Fail(Code::kUnavailable, "the origin throttles");
  };
  EXPECT_TRUE(FailsWith(Read(), Code::kUnavailable));
  EXPECT_EQ(Fetches(), 0);
}

TEST_F(PeerReading, AWorkerAsksOnlyThoseBeforeIt) {
  reader = cluster::NewPeerReader(view, ranked[2]);
  wires[ranked[0]].cut = wires[ranked[1]].cut = true;
  EXPECT_TRUE(FailsWith(Read(), Code::kUnreachable));
  EXPECT_EQ(wires[ranked[2]].calls, 0);
  EXPECT_EQ(Fetches(), 0);
}

TEST_F(PeerReading, AReplicaFillsFromItsParent) {
  reader = cluster::NewPeerReader(view, ranked[6]);
  request.set_reach(pb::UPSTREAM);
  Must(Read());
  EXPECT_EQ(workers[ranked[1]].served, 1);
}

TEST_F(PeerReading, SharesAHotStripeAmongAsManyAsItIsTold) {
  for (ScriptedWorker& worker : workers) worker.spread = 3;
  for (int i = 0; i < 200; ++i) Must(Read());
  for (size_t place = 0; place < kWorkers; ++place) {
    EXPECT_EQ(workers[ranked[place]].served > 0, place < 3) << place;
  }
}

TEST_F(PeerReading, ACopyOvertakesAWorkerThatHangs) {
  workers[ranked[2]].has = true;
  wires[ranked[0]].stalled = true;
  Must(Read());
  EXPECT_EQ(reader->hedged_reads(), 1);
  EXPECT_EQ(Fetches(), 0);
}

TEST_F(PeerReading, AnOwnerThatWaitsForTheOriginIsWaitedFor) {
  workers[ranked[0]].before_reading = [&](const auto&) -> Status {
    while (wires[ranked[2]].calls == 0) PCACHE_TRY(SleepFor(1ms));
    return SleepFor(20ms);
  };
  Must(Read());
  EXPECT_EQ(workers[ranked[0]].fetches, 1);
  EXPECT_EQ(Fetches(), 1);
  EXPECT_EQ(reader->hedged_reads(), 0);
}

TEST_F(PeerReading, ALateHedgeLeavesTheCallersBufferAlone) {
  std::latch returned(1);
  workers[ranked[0]].before_reading = [&](const auto&) -> Status {
    while (wires[ranked[1]].calls == 0) PCACHE_TRY(SleepFor(1ms));
    return {};
  };
  workers[ranked[1]].has = true;
  workers[ranked[1]].before_reading = [&](const auto&) {
    returned.wait();
    return Status();
  };
  Must(Read());
  std::ranges::fill(out, 'x');
  returned.count_down();
  ASSERT_TRUE(Eventually([&] { return workers[ranked[1]].served == 1; }));
  reader.reset();
  EXPECT_EQ(out, std::string(out.size(), 'x'));
}

TEST_F(PeerReading, AReadOfManySlicesCanBeInterrupted) {
  for (Wire& wire : wires) wire.stalled = true;
  const CancelScope scope([&] { return wires[ranked[0]].calls > 1; });
  EXPECT_TRUE(FailsWith(Read(0, 4 * kMiB), Code::kInterrupted));
}

TEST_F(PeerReading, FindsWrittenBytesOnTheirHeadWithoutAskingEveryone) {
  AskForWritten();
  workers[kHead].has = true;
  Must(Read());
  EXPECT_EQ(wires[Outsider()].calls, 0);
}

TEST_F(PeerReading, FindsWrittenBytesAnywhereAndSkipsADamagedCopy) {
  AskForWritten();
  workers[kHead].has = workers[kHead].damaged = true;
  EXPECT_TRUE(FailsWith(Read(), Code::kCorrupt));
  workers[Outsider()].has = true;
  Must(Read());
}

TEST_F(PeerReading, CallsBytesMissingOnlyIfEveryoneHasAnswered) {
  AskForWritten();
  EXPECT_TRUE(FailsWith(Read(), Code::kNotCached));
  wires[Outsider()].cut = true;
  EXPECT_TRUE(FailsWith(Read(), Code::kUnreachable));
  wires[Outsider()].cut = false;

  pb::ClusterMap map = MapOf(kWorkers);
  map.mutable_workers(0)->set_up(false);
  view.Show(map);
  EXPECT_TRUE(FailsWith(Read(), Code::kUnreachable));
  map.mutable_workers(0)->set_drain(pb::Worker::DRAINED);
  view.Show(map);
  EXPECT_TRUE(FailsWith(Read(), Code::kNotCached));
}

TEST_F(PeerReading, FindsWrittenBytesOnAWorkerThatItHasNotHeardOf) {
  AskForWritten();
  view.Announce(MapOf(kWorkers + 1));
  workers[kWorkers + 1].has = true;
  Must(Read());
}

TEST_F(PeerReading, DoesNotSearchFarForWhatIsExpendable) {
  AskForWritten();
  request.set_expendable(true);
  workers[Outsider()].has = true;
  EXPECT_TRUE(FailsWith(Read(), Code::kNotCached));
  EXPECT_EQ(wires[Outsider()].calls, 0);
}

}  // namespace
}  // namespace pcache::testing
