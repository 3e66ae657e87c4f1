// The write router and the members that it talks to, with faults at chosen moments.

#include <fstream>

#include "holding/scripted_cluster.h"
#include "rpc/grant.h"

namespace pcache::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::SizeIs;

class Holding : public ::testing::Test {
 protected:
  static constexpr uint32_t kStripes = 3;

  void AddWorkers(int count) {
    for (int i = 0; i < count; ++i) cluster_.Add();
  }
  std::set<WorkerId> Holders(const BlobClient& writer, uint32_t stripe) {
    return cluster_.HoldersOf(writer.blob, std::string_view(bytes_).substr(0, writer.length),
                              stripe);
  }
  WorkerId ReplicaOf(const BlobClient& writer, uint32_t stripe) {
    const std::set<WorkerId> holders = Holders(writer, stripe);
    EXPECT_THAT(holders, SizeIs(2));
    return *holders.rbegin();
  }
  void ExpectCopies(const BlobClient& writer, size_t copies) {
    for (uint32_t stripe = 0; stripe <= StripeOf(writer.length - 1); ++stripe) {
      EXPECT_THAT(Holders(writer, stripe), SizeIs(copies)) << "stripe " << stripe;
    }
  }
  void SetDraining(WorkerId id) {
    cluster_.Edit([&](pb::ClusterMap& map) {
      map.mutable_workers(static_cast<int>(id) - 1)->set_drain(pb::Worker::DRAINING);
    });
  }
  void FlipAByteOfEveryBlob(WorkerId id) {
    for (const auto& entry :
         std::filesystem::directory_iterator(cluster_.CacheOf(id) + "/pcache.data")) {
      std::fstream file(entry.path(), std::ios::in | std::ios::out | std::ios::binary);
      const int byte = file.seekg(10).get();
      file.seekp(10).put(static_cast<char>(~byte));
    }
  }

  const std::string bytes_ = RandomBytes((kStripes * kStripeBytes) - 12345, 1);
  ScriptedCluster cluster_;
};

TEST_F(Holding, BytesLeaveTheWriterOnceAndEndUpInDifferentRacks) {
  for (const char* rack : {"a", "a", "b", "b", "c", "c"}) cluster_.Add(rack);
  cluster_.Edit([](pb::ClusterMap& map) { map.mutable_links(0)->set_copies(3); });
  BlobClient writer(cluster_, 1);
  Must(writer.AppendUpTo(bytes_, bytes_.size()));
  EXPECT_TRUE(Must(writer.Flush()));

  for (uint32_t stripe = 0; stripe < kStripes; ++stripe) {
    EXPECT_THAT(Holders(writer, stripe),
                ElementsAre(1, ::testing::AnyOf(3, 4), ::testing::AnyOf(5, 6)));
  }
  // Once to its own worker, which passes nothing on, and once to another node.
  EXPECT_EQ(writer.view.sent_bytes, 2 * bytes_.size());
  EXPECT_EQ(cluster_.ViewOf(1).calls, 0);
}

TEST_F(Holding, StripesGoToTheWorkersThatWillOwnThem) {
  AddWorkers(8);
  BlobClient writer(cluster_, 1);
  std::set<WorkerId> used;
  for (uint32_t stripe = 0; stripe < kStripes; ++stripe) {
    Must(writer.AppendUpTo(bytes_, std::min((stripe + 1) * kStripeBytes, bytes_.size())));
    EXPECT_TRUE(Must(writer.Flush()));
    EXPECT_THAT(Holders(writer, stripe),
                Contains(writer.view.map()->Rank(writer.blob, stripe, 1).at(0)));
    used.merge(Holders(writer, stripe));
  }
  EXPECT_GT(used.size(), 2);
}

TEST_F(Holding, ASlowHolderDelaysNeitherTheWriterNorItsOtherStripes) {
  AddWorkers(3);
  BlobClient writer(cluster_, 1);
  const auto first_choice = [&, map = writer.view.map()](BlobId blob) {
    return map->ChooseHolders(blob, 0, std::array<WorkerId, 1>{1}, {}, 1).at(0);
  };
  const WorkerId slow = first_choice(writer.blob);
  writer.view.stalled = slow;
  Must(writer.AppendUpTo(bytes_, kMiB, kMiB));
  ASSERT_TRUE(Eventually([&] { return writer.view.calls == 2; }));

  uint64_t serial = 2;
  while (first_choice(WrittenBlob(ScriptedCluster::kLease, serial, 1)) != slow) ++serial;
  writer.blob = WrittenBlob(ScriptedCluster::kLease, serial, 1);
  writer.length = 0;
  Must(writer.AppendUpTo(bytes_, kMiB, kMiB));
  ASSERT_TRUE(Eventually([&] { return Holders(writer, 0).size() == 2; }));
  EXPECT_THAT(Holders(writer, 0), ::testing::Not(Contains(slow)));

  writer.view.stalled = 0;
  EXPECT_TRUE(Must(BlobClient(cluster_, 0).FlushOther(writer.blob, kMiB, true)));
  ExpectCopies(writer, 2);
}

TEST_F(Holding, SmallWritesTravelTogether) {
  AddWorkers(3);
  BlobClient writer(cluster_, 1);
  Must(writer.AppendUpTo(bytes_, 10'000, 100));
  EXPECT_EQ(writer.view.calls, 100);
  EXPECT_TRUE(Must(writer.Flush()));
  EXPECT_EQ(writer.view.calls, 100 + 1 + 2);
  ExpectCopies(writer, 2);
}

TEST_F(Holding, WithoutAHomeEveryCopyIsRemoteAndSettlingMakesItReadable) {
  AddWorkers(3);
  BlobClient writer(cluster_, 0);
  Must(writer.AppendUpTo(bytes_, kStripeBytes + 100));
  Must(writer.router.Settle(writer.blob));
  ExpectCopies(writer, 2);
  EXPECT_EQ(writer.view.sent_bytes, writer.length);
}

TEST_F(Holding, AWriteOutlivesItsHome) {
  AddWorkers(3);
  BlobClient writer(cluster_, 1);
  Must(writer.AppendUpTo(bytes_, kStripeBytes + kMiB + 7, 7777));
  cluster_.Kill(1);
  Must(writer.AppendUpTo(bytes_, bytes_.size()));
  EXPECT_TRUE(Must(writer.Flush(true)));
  ExpectCopies(writer, 2);
}

TEST_F(Holding, AHomeThatRestartedKeepsWhatItHadAndTakesNoMore) {
  AddWorkers(2);
  BlobClient writer(cluster_, 1);
  Must(writer.AppendUpTo(bytes_, kStripeBytes + kMiB));
  EXPECT_TRUE(Must(writer.Flush()));
  cluster_.Kill(1);
  cluster_.Start(1);
  Must(cluster_.worker(1).Call(rpc::kReleasePersisted, [] {
    pb::LeaseClaim claim;
    claim.set_lease(ScriptedCluster::kLease);
    return claim;
  }()));
  EXPECT_EQ(cluster_.DirtyBytes(1), writer.length);

  Must(writer.AppendUpTo(bytes_, bytes_.size()));
  EXPECT_TRUE(Must(writer.Flush()));
  ExpectCopies(writer, 2);
}

TEST_F(Holding, AReplicaThatDiesMidStripeIsReplaced) {
  AddWorkers(3);
  BlobClient writer(cluster_, 1);
  Must(writer.AppendUpTo(bytes_, 3 * kMiB));
  Must(writer.router.Settle(writer.blob));
  cluster_.Kill(ReplicaOf(writer, 0));
  Must(writer.AppendUpTo(bytes_, 5 * kMiB));
  Must(writer.router.Settle(writer.blob));
  ExpectCopies(writer, 2);
}

TEST_F(Holding, APieceThatIsShortAndSealedByARestartIsExtended) {
  AddWorkers(2);
  BlobClient writer(cluster_, 1);
  Must(writer.AppendUpTo(bytes_, 1000));
  EXPECT_TRUE(Must(writer.Flush()));
  cluster_.Kill(2);
  Must(writer.AppendUpTo(bytes_, kStripeBytes + 1000));
  EXPECT_FALSE(Must(writer.Flush()));
  cluster_.Start(2);
  EXPECT_EQ(cluster_.DirtyBytes(2), 1000);
  EXPECT_TRUE(Must(writer.Flush()));
  ExpectCopies(writer, 2);
}

TEST_F(Holding, ACleanPieceBecomesDirtyInPlaceAndStaysSoAcrossARestart) {
  AddWorkers(2);
  BlobClient writer(cluster_, 1);
  Must(writer.AppendUpTo(bytes_, 5 * kMiB));
  EXPECT_TRUE(Must(writer.Flush()));
  pb::ReleaseBlobsRequest release;
  release.add_clean(PieceOf(writer.blob, 0).bytes());
  Must(cluster_.worker(2).Call(rpc::kReleaseBlobs, release));
  EXPECT_EQ(cluster_.DirtyBytes(2), 0);

  cluster_.Kill(1);  // So there is nowhere to copy it from.
  EXPECT_FALSE(Must(writer.Flush()));
  cluster_.Kill(2);
  cluster_.Start(2);
  EXPECT_THAT(Holders(writer, 0), ElementsAre(2));
}

TEST_F(Holding, ADamagedCopyDoesNotCountAndIsMadeAgain) {
  AddWorkers(2);
  for (const WorkerId victim : {2, 1}) {
    BlobClient writer(cluster_, 1, 30s, victim);
    Must(writer.AppendUpTo(bytes_, 2 * kMiB));
    EXPECT_TRUE(Must(writer.Flush()));
    FlipAByteOfEveryBlob(victim);
    EXPECT_TRUE(FailsWith(cluster_.Read(victim, writer.blob, 0, 100), Code::kCorrupt));
    EXPECT_THAT(Holders(writer, 0), SizeIs(1));
    EXPECT_TRUE(Must(writer.Flush()));
    ExpectCopies(writer, 2);
  }
}

TEST_F(Holding, AnotherClientCanSyncABlobWhoseHeadIsGone) {
  AddWorkers(4);
  BlobClient writer(cluster_, 1);
  Must(writer.AppendUpTo(bytes_, bytes_.size()));
  EXPECT_TRUE(Must(writer.Flush()));
  BlobClient other(cluster_, 2);
  EXPECT_TRUE(Must(other.FlushOther(writer.blob, writer.length, true)));
  ExpectCopies(writer, 2);

  cluster_.Kill(1);
  EXPECT_TRUE(Must(other.FlushOther(writer.blob, writer.length, true)));
  ExpectCopies(writer, 2);
}

TEST_F(Holding, FullAndDrainingWorkersArePassedOver) {
  const WorkerId full_home = cluster_.Add("", 3 * kMiB);
  cluster_.Add("", 2 * kMiB);
  const WorkerId draining = cluster_.Add();
  AddWorkers(2);
  BlobClient writer(cluster_, full_home);
  writer.view.Freeze(writer.view.map());
  SetDraining(draining);
  Must(writer.AppendUpTo(bytes_, bytes_.size()));
  EXPECT_TRUE(Must(writer.Flush()));
  for (uint32_t stripe = 0; stripe < kStripes; ++stripe)
    EXPECT_THAT(Holders(writer, stripe), ElementsAre(4, 5));
  EXPECT_EQ(cluster_.DirtyBytes(draining), 0);
}

TEST_F(Holding, ACopyOnADrainingWorkerDoesNotCount) {
  AddWorkers(2);
  BlobClient writer(cluster_, 1);
  Must(writer.AppendUpTo(bytes_, 1000));
  EXPECT_TRUE(Must(writer.Flush()));
  writer.view.Freeze(writer.view.map());
  SetDraining(2);
  EXPECT_FALSE(Must(writer.Flush()));
}

TEST_F(Holding, AWorkerThatHasJustJoinedIsNotOverlooked) {
  AddWorkers(1);
  BlobClient writer(cluster_, 1);
  writer.view.Freeze(writer.view.map());
  AddWorkers(1);
  Must(writer.AppendUpTo(bytes_, 1000));
  EXPECT_TRUE(Must(writer.Flush()));
  ExpectCopies(writer, 2);
}

TEST_F(Holding, AChainGoesOnToAWorkerThatHasJustJoined) {
  AddWorkers(2);
  cluster_.ViewOf(2).Freeze(cluster_.ViewOf(2).map());
  AddWorkers(1);
  cluster_.Edit([](pb::ClusterMap& map) { map.mutable_links(0)->set_copies(3); });

  pb::AppendBlobRequest request;
  request.set_id(PieceOf(BlobClient(cluster_, 1).blob, 0).bytes());
  request.set_lease(ScriptedCluster::kLease);
  request.add_chain(3);
  rpc::Payload payload{.request = AsBytes("bytes")};
  EXPECT_EQ(Must(cluster_.worker(2).Call(rpc::kAppendBlob, request, payload)).passed_on(), 1);
}

TEST_F(Holding, AFlushWaitsForTheOnlyHolderToReturn) {
  AddWorkers(2);
  cluster_.Edit([](pb::ClusterMap& map) { map.set_default_copies(1); });
  BlobClient writer(cluster_, 1);
  Must(writer.AppendUpTo(bytes_, 1000));
  EXPECT_TRUE(Must(writer.Flush()));
  cluster_.Kill(1);
  const std::jthread restart([&, before = writer.view.calls.load()] {
    EXPECT_TRUE(Eventually([&] { return writer.view.calls > before + 4; }));
    cluster_.Start(1);
  });
  EXPECT_TRUE(Must(writer.Flush(true)));
  EXPECT_THAT(Holders(writer, 0), Contains(1));
}

TEST_F(Holding, BytesOnNoWorkerFailTheFlush) {
  AddWorkers(2);
  BlobClient writer(cluster_, 1, 300ms);
  Must(writer.AppendUpTo(bytes_, 1000));
  EXPECT_TRUE(Must(writer.Flush()));
  for (const WorkerId id : {1, 2}) cluster_.Kill(id);
  EXPECT_TRUE(FailsWith(writer.Flush(), Code::kNotCached));

  BlobClient later(cluster_, 1, 300ms, 2);
  EXPECT_TRUE(FailsWith(later.AppendUpTo(bytes_, bytes_.size()), Code::kNotCached));
  for (const WorkerId id : {1, 2}) {
    std::filesystem::remove_all(cluster_.CacheOf(id));
    cluster_.Start(id);
  }
  EXPECT_TRUE(FailsWith(writer.Flush(), Code::kNotCached));
  EXPECT_TRUE(FailsWith(later.Flush(), Code::kNotCached));
}

TEST_F(Holding, WhenEveryWorkerIsFullTheWriterIsToldSo) {
  for (int i = 0; i < 2; ++i) cluster_.Add("", 3 * kMiB);
  BlobClient writer(cluster_, 1, 300ms);
  EXPECT_TRUE(FailsWith(writer.AppendUpTo(bytes_, bytes_.size()), Code::kNoSpace));
}

TEST_F(Holding, MembersReleaseWhatIsNotNeededAndWhatBelongedToARemovedLink) {
  AddWorkers(2);
  const auto before_the_link = [&] {
    pb::ClusterMap old = cluster_.ViewOf(2).map()->message();
    old.clear_links();
    return std::make_shared<const cluster::Map>(std::move(old));
  }();
  BlobClient persisted(cluster_, 1, 30s, 1);
  BlobClient kept(cluster_, 1, 30s, 2);
  Must(persisted.AppendUpTo(bytes_, kStripeBytes + 1000));
  Must(kept.AppendUpTo(bytes_, 500));
  EXPECT_TRUE(Must(persisted.Flush()) && Must(kept.Flush()));

  cluster_.ViewOf(2).Freeze(before_the_link);
  cluster_.NotePersisted(persisted.blob);
  for (const WorkerId id : {1, 2}) {
    EXPECT_TRUE(Eventually([&] { return cluster_.DirtyBytes(id) == 500; }));
    EXPECT_EQ(Must(cluster_.Read(id, persisted.blob, kStripeBytes, 1000)),
              bytes_.substr(kStripeBytes, 1000));
  }

  cluster_.Edit([](pb::ClusterMap& map) { map.clear_links(); });
  for (const WorkerId id : {1, 2}) {
    EXPECT_TRUE(Eventually([&] { return cluster_.DirtyBytes(id) == 0; }));
    EXPECT_TRUE(FailsWith(cluster_.Read(id, kept.blob, 0, 1), Code::kNotCached));
  }
}

TEST_F(Holding, AKeyWritesOnlyUnderItsOwnLease) {
  AddWorkers(2);
  const rpc::Grants grants(ScriptedCluster::kSecret, "team-a", SystemClock().NowNs());
  const auto with_key = [&](uint64_t serial, LeaseId granted) {
    auto writer = std::make_unique<BlobClient>(cluster_, 1, 30s, serial);
    writer->view.access_key = "team-a";
    writer->grant = grants.IssueForLease(granted);
    return writer;
  };
  const auto owner = with_key(1, ScriptedCluster::kLease);
  Must(owner->AppendUpTo(bytes_, 1000));
  EXPECT_TRUE(Must(owner->Flush()));

  const LeaseId other_lease = ScriptedCluster::kLease + 2;
  const auto stranger = with_key(2, other_lease);
  EXPECT_TRUE(FailsWith(stranger->AppendUpTo(bytes_, 1000), Code::kDenied));
  EXPECT_TRUE(FailsWith(stranger->FlushOther(owner->blob, 1000, true), Code::kDenied));
  rpc::Channel& worker = stranger->view.worker(1);
  pb::AppendBlobRequest append;
  append.set_id(owner->blob.bytes());
  append.set_offset(1000);
  append.set_lease(other_lease);
  append.set_grant(stranger->grant);
  rpc::Payload payload{.request = AsBytes("more")};
  EXPECT_TRUE(FailsWith(worker.Call(rpc::kAppendBlob, append, payload), Code::kDenied));
  pb::SealWrittenRequest seal;
  seal.mutable_writer()->set_lease(other_lease);
  seal.mutable_writer()->set_grant(stranger->grant);
  seal.add_ids(owner->blob.bytes());
  EXPECT_TRUE(FailsWith(worker.Call(rpc::kSealWritten, seal), Code::kDenied));
  EXPECT_TRUE(FailsWith(worker.Call(rpc::kListDirty, {}), Code::kDenied));
  EXPECT_TRUE(FailsWith(worker.Call(rpc::kReleaseBlobs, {}), Code::kDenied));
  EXPECT_TRUE(FailsWith(worker.Call(rpc::kSealBlobs, {}), Code::kDenied));

  cluster_.Edit([](pb::ClusterMap& map) { map.add_revoked_keys("team-a"); });
  EXPECT_TRUE(FailsWith(owner->AppendUpTo(bytes_, 2000), Code::kDenied));
  EXPECT_EQ(cluster_.DirtyBytes(1), 1000);
}

TEST_F(Holding, RequestsBeyondAStripeAreRefused) {
  AddWorkers(1);
  const BlobId blob = WrittenBlob(ScriptedCluster::kLease, 1, 1);
  pb::AppendBlobRequest append;
  append.set_id(PieceOf(blob, 0).bytes());
  append.set_offset(kStripeBytes);
  append.set_lease(ScriptedCluster::kLease);
  rpc::Payload payload{.request = AsBytes("x")};
  EXPECT_TRUE(
      FailsWith(cluster_.worker(1).Call(rpc::kAppendBlob, append, payload), Code::kTooLarge));
  pb::HoldRequest hold;
  hold.add_stripes()->set_blob(blob.bytes());
  hold.mutable_stripes(0)->set_length(kStripeBytes + 1);
  EXPECT_TRUE(FailsWith(cluster_.worker(1).Call(rpc::kHold, hold), Code::kInvalid));
}

}  // namespace
}  // namespace pcache::testing
