// Promise 2 on the assembled cluster: keeping written data through the loss of workers and clients.

#include <sstream>

#include "base/written_blob.h"
#include "cluster/link_channel.h"
#include "rpc/holding_methods.h"
#include "rpc/master_methods.h"
#include "support/test_cluster.h"

namespace pcache::testing {
namespace {

class Writing : public ::testing::Test {
 protected:
  // Its link uploads only when asked to.
  void Start(int workers, uint32_t copies = 2) {
    for (int i = 0; i < workers; ++i) cluster_.AddWorker();
    link_ = cluster_.AddLink("/d", [&](pb::Link& link) {
      link.set_upload_delay_ns(Duration(1h).count());
      link.set_copies(copies);
    });
  }

  uint64_t Dirty(int worker) { return cluster_.StatusOf(worker).dirty_bytes(); }

  std::optional<std::string> InOrigin(const std::string& path) {
    std::ifstream file(cluster_.InOrigin(path), std::ios::binary);
    if (!file) return std::nullopt;
    std::ostringstream bytes;
    bytes << file.rdbuf();
    return std::move(bytes).str();
  }

  std::vector<std::string> Incidents(pb::Incident::Kind kind) {
    std::vector<std::string> paths;
    const pb::MasterStatus status = Must(cluster_.admin().master().Call(rpc::kMasterStatus, {}));
    for (const pb::Incident& incident : status.incidents()) {
      if (incident.kind() == kind) paths.push_back(incident.path());
    }
    return paths;
  }

  void Wipe(int worker) {
    cluster_.StopWorker(worker);
    cluster_.WipeWorker(worker);
    cluster_.StartWorker(worker);
  }

  // Returns the counts of a repair that began after the call.
  pb::ClusterStatus AwaitRepair(bool whole = true) {
    const int64_t now_ns = SystemClock().NowNs();
    pb::ClusterStatus status;
    EXPECT_TRUE(ComesTrue([&] {
      status = Must(cluster_.admin().master().Call(rpc::kClusterStatus, {}));
      return status.repaired_ns() > now_ns && (!whole || status.stripes_short_of_copies() == 0);
    }));
    return status;
  }

  void Drain(int worker) {
    pb::ChangeWorkerRequest request;
    request.set_id(cluster_.IdOf(worker));
    request.set_action(pb::ChangeWorkerRequest::DRAIN);
    Must(cluster_.admin().master().Call(rpc::kChangeWorker, request));
  }
  bool IsDrained(int worker) {
    return Must(cluster_.admin().Refresh())->FindWorker(cluster_.IdOf(worker))->drain() ==
           pb::Worker::DRAINED;
  }

  const std::string bytes_ = RandomBytes((2 * kStripeBytes) + 4321, 3);
  TestCluster cluster_{0};
  pb::Link link_;
};

TEST_F(Writing, CopiesAreInDifferentRacksAlsoOnceARackHasReturned) {
  for (const char* rack : {"left", "left", "right"}) cluster_.AddWorker(rack);
  Start(0);
  const ClusterUser user = cluster_.NewUser(0);
  Must(user.Write("/d/first", bytes_));
  EXPECT_EQ(Dirty(0), bytes_.size());
  EXPECT_EQ(Dirty(1), 0);
  EXPECT_EQ(Dirty(2), bytes_.size());

  cluster_.StopWorker(2);
  Must(user.Write("/d/second", "small"));
  EXPECT_EQ(InOrigin("/d/second"), std::nullopt);
  cluster_.StartWorker(2);
  EXPECT_TRUE(ComesTrue([&] { return Dirty(2) == bytes_.size() + 5; }));
}

TEST_F(Writing, AWriteOutlivesItsHomeAndIsPersistedByAnotherWorker) {
  Start(3);
  const ClusterUser user = cluster_.NewUser(0);
  const auto file = Must(user.Create("/d/model"));
  const ByteView all = AsBytes(bytes_);
  Must(file->Write(0, all.first(kStripeBytes + 99)));
  cluster_.StopWorker(0);
  Must(file->Write(kStripeBytes + 99, all.subspan(kStripeBytes + 99)));
  Must(file->Sync());
  EXPECT_EQ(Dirty(1), bytes_.size());
  EXPECT_EQ(Dirty(2), bytes_.size());
  EXPECT_EQ(InOrigin("/d/model"), std::nullopt);

  cluster_.StopWorker(1);
  ASSERT_TRUE(user.Persist());
  EXPECT_TRUE(InOrigin("/d/model") == bytes_);
}

TEST_F(Writing, WhatAKeyWithoutAHomeHasPersistedCanBeEvictedAtOnce) {
  Start(3);
  const ClusterUser user = cluster_.NewUser(TestCluster::kNoHome, cluster_.AddKey("team", "/d"));
  Must(user.Write("/d/model", bytes_));
  EXPECT_EQ(Dirty(0) + Dirty(1) + Dirty(2), 2 * bytes_.size());
  // Through a handle that did not write them, whose grants are the file's.
  const ClusterUser other = cluster_.NewUser(1, cluster_.AddKey("other", "/d"));
  Must(Must(other.client->Open(other.Ref("/d/model"), client::Access::kRead))->Sync());

  const ClusterUser admin = cluster_.NewUser(0);
  ASSERT_TRUE(user.Persist());
  EXPECT_EQ(Dirty(0) + Dirty(1) + Dirty(2), 0);
  EXPECT_GE(Must(admin.client->Evict(admin.Ref("/d/model"))), bytes_.size());
  EXPECT_TRUE(Must(user.Read("/d/model")) == bytes_);
}

TEST_F(Writing, WithTooFewWorkersClosingWaitsForTheOriginOrFails) {
  Start(1);
  const ClusterUser user = cluster_.NewUser(0);
  Must(user.Write("/d/closed", "at once"));
  EXPECT_EQ(InOrigin("/d/closed"), "at once");

  const auto log = Must(user.Create("/d/log"));
  Must(log->Write(0, AsBytes("committed before the close")));
  const ClusterUser follower = cluster_.NewUser(0);
  EXPECT_TRUE(ComesTrue([&] { return !Must(follower.Read("/d/log")).empty(); }));
  Must(log->Flush());
  EXPECT_EQ(InOrigin("/d/log"), "committed before the close");

  pb::SetCacheOnlyRequest policy;
  policy.set_path("/d/scratch");
  policy.set_cache_only(true);
  Must(cluster_.admin().master().Call(rpc::kSetCacheOnly, policy));
  const auto scratch = Must(user.Create("/d/scratch"));
  Must(scratch->Write(0, AsBytes("one copy")));
  EXPECT_TRUE(FailsWith(scratch->Flush(), Code::kIo));
  EXPECT_TRUE(FailsWith(scratch->Flush(), Code::kIo));
  cluster_.AddWorker();
  Must(scratch->Sync());
  EXPECT_EQ(Dirty(1), 8);
}

TEST_F(Writing, EveryDiskCanBeWipedInTurn) {
  Start(3);
  const ClusterUser user = cluster_.NewUser(0);
  Must(user.Write("/d/model", bytes_));
  for (int worker = 0; worker < 3; ++worker) {
    Wipe(worker);
    EXPECT_EQ(AwaitRepair().dirty_stripes(), 3);
  }
  EXPECT_EQ(InOrigin("/d/model"), std::nullopt);
  ASSERT_TRUE(user.Persist());
  EXPECT_TRUE(InOrigin("/d/model") == bytes_);
}

TEST_F(Writing, AFileIsWithheldWhileItsOnlyHolderIsAway) {
  Start(2, 1);
  const ClusterUser user = cluster_.NewUser(0);
  Must(user.Write("/d/away", "only there"));
  cluster_.StopWorker(0);
  EXPECT_EQ(AwaitRepair(false).stripes_short_of_copies(), 1);
  ASSERT_TRUE(ComesTrue([&] { return !Incidents(pb::Incident::LOST).empty(); }));
  EXPECT_THAT(Incidents(pb::Incident::LOST), ::testing::ElementsAre("/d/away"));
  EXPECT_EQ(Must(user.client->GetBacklog(user.client->root(), {})).withheld(), 1);

  cluster_.StartWorker(0);
  ASSERT_TRUE(ComesTrue([&] { return Incidents(pb::Incident::LOST).empty(); }));
  ASSERT_TRUE(user.Persist());
  EXPECT_EQ(InOrigin("/d/away"), "only there");
}

TEST_F(Writing, OnceEveryWorkerHasAnsweredWhatIsNowhereIsRolledBackOrNamed) {
  Start(2);
  cluster_.PutInOrigin("/d/rewritten", "old");
  {
    const ClusterUser user = cluster_.NewUser(0);
    Must(user.client->Refresh(user.Ref("/d")));
    const auto rewritten =
        Must(user.client->Open(user.Ref("/d/rewritten"), client::Access::kReadWrite));
    Must(rewritten->Write(0, AsBytes("new")));
    Must(rewritten->Flush());
    const auto synced = Must(user.Create("/d/synced"));
    Must(synced->Write(0, AsBytes("promised")));
    Must(synced->Sync());
  }
  for (const int worker : {0, 1}) cluster_.StopWorker(worker);
  for (const int worker : {0, 1}) cluster_.WipeWorker(worker);
  cluster_.StartWorker(0);
  AwaitRepair(false);
  EXPECT_THAT(Incidents(pb::Incident::ROLLED_BACK), ::testing::IsEmpty());

  cluster_.StartWorker(1);
  ASSERT_TRUE(ComesTrue([&] {
    return !Incidents(pb::Incident::ROLLED_BACK).empty() && !Incidents(pb::Incident::LOST).empty();
  }));
  EXPECT_THAT(Incidents(pb::Incident::ROLLED_BACK), ::testing::ElementsAre("/d/rewritten"));
  EXPECT_THAT(Incidents(pb::Incident::LOST), ::testing::ElementsAre("/d/synced"));
  const ClusterUser user = cluster_.NewUser(1);
  EXPECT_EQ(Must(user.Read("/d/rewritten")), "old");
  EXPECT_TRUE(FailsWith(user.Read("/d/synced"), Code::kIo));
}

TEST_F(Writing, AWriterDoesNotGoOnFromWhereItsFileWasRolledBack) {
  Start(2);
  const ClusterUser user = cluster_.NewUser(0);
  const ClusterUser other = cluster_.NewUser(1);
  Must(user.Write("/d/rewritten", "old"));
  ASSERT_TRUE(user.Persist());
  const std::array files = {
      Must(user.client->Open(user.Ref("/d/rewritten"), client::Access::kReadWrite)),
      Must(user.Create("/d/created"))};
  for (const auto& file : files) Must(file->Write(0, AsBytes(RandomBytes(kStripeBytes, 1))));
  for (const char* path : {"/d/rewritten", "/d/created"}) {
    ASSERT_TRUE(ComesTrue([&] { return other.Read(path).value_or("").size() == kStripeBytes; }));
  }
  for (const int worker : {0, 1}) cluster_.StopWorker(worker);
  for (const int worker : {0, 1}) cluster_.WipeWorker(worker);
  for (const int worker : {0, 1}) cluster_.StartWorker(worker);
  ASSERT_TRUE(ComesTrue([&] {
    return other.Read("/d/rewritten") == "old" && Is(other.Read("/d/created"), Code::kNotFound);
  }));

  for (const auto& file : files) Must(file->Write(kStripeBytes, AsBytes("tail")));
  EXPECT_TRUE(FailsWith(files[0]->Flush(), Code::kStale));
  EXPECT_TRUE(FailsWith(files[1]->Flush(), Code::kIo));
  EXPECT_EQ(Must(other.Read("/d/rewritten")), "old");
  const auto again = Must(user.client->Open(user.Ref("/d/rewritten"), client::Access::kReadWrite));
  Must(again->Write(0, AsBytes("again")));
  Must(again->Flush());
  EXPECT_EQ(Must(other.Read("/d/rewritten")), "again");
}

TEST_F(Writing, ADrainCopiesAwayWhatIsNotYetCommittedToo) {
  Start(2, 1);
  const ClusterUser user = cluster_.NewUser(0);
  const auto file = Must(user.Create("/d/open"));
  Must(file->Write(0, AsBytes(bytes_)));
  Drain(0);
  ASSERT_TRUE(ComesTrue([&] { return IsDrained(0); }));
  EXPECT_EQ(Dirty(1), bytes_.size());

  cluster_.StopWorker(0);
  Must(file->Write(bytes_.size(), AsBytes("more")));
  Must(file->Flush());
  EXPECT_TRUE(Must(cluster_.NewUser(1).Read("/d/open")) == bytes_ + "more");
}

TEST_F(Writing, WithTooFewOthersADrainEndsOnlyOnceAllIsPersisted) {
  Start(2);
  const ClusterUser user = cluster_.NewUser(0);
  Must(user.Write("/d/file", "held twice"));
  Drain(0);
  for (int pass = 0; pass < 3; ++pass) AwaitRepair(false);
  EXPECT_FALSE(IsDrained(0));
  ASSERT_TRUE(user.Persist());
  EXPECT_TRUE(ComesTrue([&] { return IsDrained(0); }));
}

TEST_F(Writing, APersistedFileThatIsStillOpenDoesNotHoldUpADrain) {
  Start(2);
  const ClusterUser user = cluster_.NewUser(0);
  const auto log = Must(user.Create("/d/log"));
  Must(log->Write(0, AsBytes("one")));
  Must(log->Sync());
  ASSERT_TRUE(user.Persist());
  Drain(0);
  ASSERT_TRUE(ComesTrue([&] { return IsDrained(0); }));

  cluster_.StopWorker(0);
  Must(log->Write(3, AsBytes("two")));
  Must(log->Flush());
  EXPECT_EQ(InOrigin("/d/log"), "onetwo");
}

TEST_F(Writing, AHalfWrittenBlobLastsAsLongAsItsLeaseEvenAcrossARestart) {
  Start(1);
  cluster::LinkChannel master(cluster_.admin().master(), link_.id());
  pb::LeaseClaim claim;
  claim.set_lease(Must(master.Call(rpc::kOpenLease, {})).lease());
  pb::AppendBlobRequest append;
  append.set_id(WrittenBlob(claim.lease(), 5, cluster_.IdOf(0)).bytes());
  append.set_lease(claim.lease());
  rpc::Payload payload{.request = AsBytes("half")};
  rpc::Channel& worker = cluster_.admin().worker(cluster_.IdOf(0));
  Must(worker.Call(rpc::kAppendBlob, append, payload));
  pb::FlushBlobsRequest flush;
  flush.add_ids(append.id());
  Must(worker.Call(rpc::kFlushBlobs, flush));

  cluster_.StopWorker(0);
  cluster_.StartWorker(0);
  pb::RenewLeaseRequest renewal;
  renewal.set_lease(claim.lease());
  Must(master.Call(rpc::kRenewLease, renewal));
  Must(worker.Call(rpc::kReleasePersisted, claim));
  EXPECT_EQ(Dirty(0), 4);

  pb::Caller caller;
  caller.set_lease(claim.lease());
  Must(master.Call(rpc::kCloseLease, caller));
  EXPECT_TRUE(ComesTrue([&] { return Dirty(0) == 0; }));
}

TEST_F(Writing, ManySmallFilesFromSeveralNodesArePersistedAndTheirSpaceComesBack) {
  Start(3);
  constexpr int kFiles = 90;
  const std::array users = {cluster_.NewUser(0), cluster_.NewUser(1),
                            cluster_.NewUser(TestCluster::kNoHome)};
  for (int i = 0; i < kFiles; ++i)
    Must(users[i % 3].Write(fmt::format("/d/{}", i), std::to_string(i)));
  ASSERT_TRUE(users[0].Persist());
  for (int i = 0; i < kFiles; ++i) {
    EXPECT_EQ(InOrigin(fmt::format("/d/{}", i)), std::to_string(i));
    Must(users[0].client->Unlink(users[0].Ref("/d"), std::to_string(i)));
  }
  for (int worker = 0; worker < 3; ++worker) {
    EXPECT_TRUE(ComesTrue([&] { return cluster_.StatusOf(worker).blobs() == 0; }));
  }
}

}  // namespace
}  // namespace pcache::testing
