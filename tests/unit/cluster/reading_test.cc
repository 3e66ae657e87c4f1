// Who fetches, who keeps and who serves, on real servers.

#include <future>

#include "base/log.h"
#include "base/written_blob.h"
#include "rpc/grant.h"
#include "support/test_cluster.h"

namespace pcache::testing {
namespace {

struct ClusterReading : ::testing::Test {
  static constexpr int kNoHome = TestCluster::kNoHome;
  using Counter = uint64_t (pb::WorkerStatus::*)() const;

  void Start(int count, uint64_t cache_bytes = 256 * kMiB) {
    SetLogLevel(LogLevel::kError);
    for (int i = 0; i < count; ++i) running.push_back(cluster.AddWorker("", cache_bytes));
    link = cluster.AddLink("/data");
    AwaitMaps();
  }
  // Workers hear of each other at their next poll, and until then may fetch for themselves. One
  // that refuses a key which was removed since has polled.
  void AwaitMaps() {
    const auto view = cluster.Connect(cluster.AddKey("probe", "/"));
    RemoveKey("probe");
    for (const int index : running) {
      rpc::Channel& worker = view->worker(cluster.IdOf(index));
      ASSERT_TRUE(
          ComesTrue([&] { return Is(worker.Call(rpc::kWorkerStatus, {}), Code::kDenied); }));
    }
  }
  void RemoveKey(const std::string& name) {
    pb::Key key;
    key.set_name(name);
    Must(cluster.admin().master().Call(rpc::kRemoveKey, key));
  }

  void Put(const std::string& name, size_t size) {
    const std::string path = "/data/" + name;
    cluster.PutInOrigin(path, files[path] = RandomBytes(size, Hash64(name)));
    total_bytes += size;
  }
  void PutMany(int count, size_t size) {
    for (int i = 0; i < count; ++i) Put(fmt::format("sample-{}", i), size);
  }
  [[nodiscard]] bool ReadsAll(const ClusterUser& user) const {
    return std::ranges::all_of(
        files, [&](const auto& file) { return Must(user.Read(file.first)) == file.second; });
  }
  void WarmAll(const ClusterUser& user, uint32_t replicas) const {
    for (const auto& [path, bytes] : files) {
      Must(user.client->Warm(user.Ref(path), {0, bytes.size()}, replicas));
    }
  }
  uint64_t Total(Counter counter) {
    uint64_t sum = 0;
    for (const int index : running) sum += (cluster.StatusOf(index).*counter)();
    return sum;
  }
  uint64_t Fetched() { return Total(&pb::WorkerStatus::fetched_bytes); }
  uint64_t Used() { return Total(&pb::WorkerStatus::used_bytes); }
  void Stop(int index) {
    cluster.StopWorker(index);
    std::erase(running, index);
  }
  pb::Blob BlobOf(const std::string& name) {
    const auto origin = Must(origin::Open({.url = link.url()}, 16 * kMiB));
    const origin::Object object = Must(origin->Head(name));
    pb::Blob blob;
    blob.set_id(BlobId::OfObject(link.id(), name, object.version).bytes());
    blob.set_size(object.size);
    blob.set_link(link.id());
    blob.set_key(name);
    blob.set_version(object.version);
    return blob;
  }

  TestCluster cluster{0};
  pb::Link link;
  std::vector<int> running;
  std::map<std::string, std::string> files;
  uint64_t total_bytes = 0;
};

TEST_F(ClusterReading, ColdNodesFetchOneCopyBetweenThem) {
  Start(3);
  Put("model", (4 * kStripeBytes) + 4321);
  PutMany(60, 20'000);
  std::vector<std::future<bool>> readers;
  for (const int home : {0, 1, 2, kNoHome}) {
    readers.push_back(std::async([this, home] { return ReadsAll(cluster.NewUser(home)); }));
  }
  for (std::future<bool>& reader : readers) EXPECT_TRUE(reader.get());
  EXPECT_EQ(Fetched(), total_bytes);
}

TEST_F(ClusterReading, ASecondReadIsLocalAndCanBeLent) {
  Start(3);
  Put("model", 4 * kStripeBytes);
  const ClusterUser user = cluster.NewUser(0);
  EXPECT_TRUE(ReadsAll(user));
  const uint64_t served = Total(&pb::WorkerStatus::served_bytes);
  EXPECT_EQ(served, total_bytes - cluster.StatusOf(0).fetched_bytes());
  EXPECT_TRUE(ReadsAll(user));
  EXPECT_EQ(Total(&pb::WorkerStatus::served_bytes), served);
  const auto file = Must(user.client->Open(user.Ref("/data/model"), client::Access::kRead));
  EXPECT_GE(Must(file->Borrow(client::Lend::kAlways))->fd(), 0);
}

TEST_F(ClusterReading, ANodeWithNoDiskUsesTheOthers) {
  Start(2);
  Put("model", (2 * kStripeBytes) + 17);
  const ClusterUser user = cluster.NewUser(kNoHome);
  EXPECT_TRUE(ReadsAll(user));
  EXPECT_TRUE(ReadsAll(user));
  EXPECT_EQ(Fetched(), total_bytes);
  const client::NodeRef model = user.Ref("/data/model");
  EXPECT_EQ(Must(user.client->GetResidency({&model, 1})).at(0).cached_bytes, total_bytes);
  EXPECT_EQ(Must(user.client->GetSpace()).capacity_bytes, 512 * kMiB);
  EXPECT_GE(Must(user.client->Evict(model)), total_bytes);
  EXPECT_EQ(Used(), 0);
}

TEST_F(ClusterReading, OnlyADeadOwnersShareIsFetchedAgain) {
  Start(3);
  PutMany(60, 20'000);
  const ClusterUser homeless = cluster.NewUser(kNoHome);
  const ClusterUser bereft = cluster.NewUser(2);
  WarmAll(homeless, 1);
  Stop(2);
  EXPECT_LT(Fetched(), total_bytes);
  EXPECT_TRUE(ReadsAll(homeless));
  EXPECT_TRUE(ReadsAll(bereft));
  EXPECT_TRUE(ReadsAll(cluster.NewUser(0)));
  EXPECT_EQ(Fetched(), total_bytes);
}

TEST_F(ClusterReading, ANewWorkerTakesItsShareFromTheOthers) {
  Start(2);
  PutMany(60, 20'000);
  WarmAll(cluster.NewUser(kNoHome), 1);
  running.push_back(cluster.AddWorker());
  AwaitMaps();
  EXPECT_TRUE(ReadsAll(cluster.NewUser(kNoHome)));
  EXPECT_EQ(Fetched(), total_bytes);
  EXPECT_GT(cluster.StatusOf(2).peer_bytes(), 0);
  EXPECT_LT(cluster.StatusOf(2).peer_bytes(), total_bytes * 3 / 4);
}

TEST_F(ClusterReading, HotDataGainsReplicasAndShedsThem) {
  Start(3);
  Put("hot", 2 * kMiB);
  const ClusterUser user = cluster.NewUser(kNoHome);
  const auto extras = [&] { return Total(&pb::WorkerStatus::extra_replicas); };
  EXPECT_TRUE(ReadsAll(user));
  EXPECT_EQ(extras(), 0);
  EXPECT_TRUE(ComesTrue([&] { return ReadsAll(user) && extras() == 2; }));
  EXPECT_TRUE(ComesTrue([&] { return extras() == 0 && Used() == total_bytes; }));
  EXPECT_EQ(Fetched(), total_bytes);
}

TEST_F(ClusterReading, WarmingPlacesAsManyCopiesAsAsked) {
  Start(3);
  Put("model", 3 * kStripeBytes);
  const ClusterUser user = cluster.NewUser(0);
  for (const uint32_t replicas : {2U, UINT32_MAX}) {
    WarmAll(user, replicas);
    EXPECT_EQ(Used(), std::min(replicas, 3U) * total_bytes);
    EXPECT_EQ(Fetched(), total_bytes);
    EXPECT_EQ(Total(&pb::WorkerStatus::extra_replicas), 0);
  }
}

TEST_F(ClusterReading, ADatasetLargerThanANodeIsFetchedOnceOverEpochs) {
  Start(3, 32 * kMiB);
  PutMany(200, 256 * kKiB);
  std::vector<ClusterUser> users;
  users.reserve(running.size());
  for (const int home : running) users.push_back(cluster.NewUser(home));
  std::vector<std::string> paths;
  paths.reserve(files.size());
  for (const auto& [path, bytes] : files) paths.push_back(path);
  std::mt19937_64 random(7);
  for (int epoch = 0; epoch < 5; ++epoch) {
    std::ranges::shuffle(paths, random);
    for (size_t i = 0; i < paths.size(); ++i) {
      ASSERT_TRUE(Must(users[i % users.size()].Read(paths[i])) == files[paths[i]]);
    }
  }
  EXPECT_GT(Total(&pb::WorkerStatus::evicted_bytes), 0);
  EXPECT_EQ(Fetched(), total_bytes);
}

TEST_F(ClusterReading, AKeyGetsOnlyWhatItWasGrantedStraightFromAWorker) {
  Start(1);
  Put("team/own", 2 * kMiB);
  Put("secret", 2 * kMiB);
  Put("cold", 2 * kMiB);
  EXPECT_TRUE(Must(cluster.NewUser(0).Read("/data/secret")) == files["/data/secret"]);
  const rpc::Credential key = cluster.AddKey("team", "/data/team");
  const auto view = cluster.Connect(key);
  rpc::Channel& worker = view->worker(cluster.IdOf(0));

  // Every way to ask about a blob; the results must agree.
  const auto allowed = [&](const pb::Blob& blob) {
    pb::ReadBlobRequest read;
    *read.mutable_blob() = blob;
    std::string bytes(100, '\0');
    rpc::Payload payload{.reply = AsBuffer(bytes)};
    pb::FetchBlobsRequest fetch;
    *fetch.add_ranges()->mutable_blob() = blob;
    fetch.mutable_ranges(0)->set_length(blob.size());
    const bool denied = Is(worker.Call(rpc::kReadBlob, read, payload), Code::kDenied);
    EXPECT_EQ(Is(worker.Call(rpc::kFetchBlobs, fetch), Code::kDenied), denied);
    return !denied;
  };
  const auto granted = [&](const std::string& name, std::string_view to) {
    pb::Content content;
    *content.mutable_base() = BlobOf(name);
    rpc::Grants(TestCluster::kSecret, to, SystemClock().NowNs()).Issue(content);
    return content.base();
  };
  const pb::Blob own = granted("team/own", key.access_key);
  EXPECT_TRUE(allowed(own));

  for (const char* name : {"secret", "cold"}) {
    pb::Blob other = BlobOf(name);
    EXPECT_FALSE(allowed(other));
    EXPECT_FALSE(allowed(granted(name, "another key")));
    other.set_grant(own.grant());
    EXPECT_FALSE(allowed(other));
    pb::Blob filled_from_other = other;
    filled_from_other.set_id(own.id());
    EXPECT_FALSE(allowed(filled_from_other));
    pb::Blob poisoned = own;
    poisoned.set_id(other.id());
    EXPECT_FALSE(allowed(poisoned));
    other.clear_key();
    EXPECT_FALSE(allowed(other));

    pb::StatBlobsRequest stat;
    stat.add_ranges()->set_id(other.id());
    stat.mutable_ranges(0)->set_grant(own.grant());
    EXPECT_TRUE(FailsWith(worker.Call(rpc::kStatBlobs, stat), Code::kDenied));
    pb::BorrowBlobRequest borrow;
    borrow.set_id(other.id());
    borrow.set_size(other.size());
    borrow.set_grant(own.grant());
    EXPECT_TRUE(FailsWith(worker.Call(rpc::kBorrowBlob, borrow), Code::kDenied));
  }
  EXPECT_TRUE(FailsWith(worker.Call(rpc::kEvictBlobs, {}), Code::kDenied));
  EXPECT_TRUE(FailsWith(worker.Call(rpc::kPinBlobs, {}), Code::kDenied));
  EXPECT_TRUE(FailsWith(worker.Call(rpc::kReleaseBlobs, {}), Code::kDenied));
  EXPECT_TRUE(FailsWith(worker.Call(rpc::kListDirty, {}), Code::kDenied));
  EXPECT_EQ(Must(worker.Call(rpc::kWorkerStatus, {})).disks(0).path(), "");

  RemoveKey("team");
  AwaitMaps();
  EXPECT_FALSE(allowed(own));
}

}  // namespace
}  // namespace pcache::testing
