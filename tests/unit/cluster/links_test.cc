// Links, and the namespace that they make up.

#include "rpc/master_methods.h"
#include "support/test_cluster.h"

namespace pcache::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<std::string> NamesIn(const ClusterUser& user, std::string_view path) {
  std::vector<std::string> names;
  for (const client::Node& node :
       Must(user.client->ReadDirectory(user.Ref(path), "", false)).nodes) {
    names.push_back(node.ref.name);
  }
  return names;
}

Result<pb::Empty> RemoveLink(TestCluster& cluster, const std::string& path, bool force = false) {
  pb::RemoveLinkRequest request;
  request.set_path(path);
  request.set_force(force);
  return cluster.admin().master().Call(rpc::kRemoveLink, request);
}

TEST(Links, AppearAtOnceUnderDirectoriesThatCannotChange) {
  TestCluster cluster(1);
  const ClusterUser user = cluster.NewUser(0);
  EXPECT_THAT(NamesIn(user, "/"), ElementsAre());

  cluster.PutInOrigin("/teams/a/x", "from a");
  cluster.AddLink("/teams/a");
  cluster.AddLink("/teams/b");
  cluster.AddLink("/models");

  EXPECT_EQ(Must(user.Read("/teams/../teams/a/x")), "from a");
  EXPECT_THAT(NamesIn(user, "/"), ElementsAre("models", "teams"));
  EXPECT_THAT(NamesIn(user, "/teams"), ElementsAre("a", "b"));
  EXPECT_TRUE(FailsWith(user.Write("/teams/loose", "x"), Code::kReadOnly));
  EXPECT_TRUE(FailsWith(user.client->RemoveDirectory(user.Ref("/teams"), "a"), Code::kReadOnly));
  EXPECT_TRUE(
      FailsWith(user.client->Rename(user.Ref("/teams/a"), "x", user.Ref("/models"), "x", false),
                Code::kCrossLink));
}

TEST(Links, DoNotNestOrRepeat) {
  TestCluster cluster(0);
  const pb::Link first = cluster.AddLink("/a/b");
  const auto add = [&](const std::string& path) {
    pb::Link link = first;
    link.set_id(first.id() + 1);
    link.set_path(path);
    return cluster.admin().master().Call(rpc::kAddLink, link);
  };
  EXPECT_TRUE(FailsWith(add("/a/b"), Code::kExists));
  for (const char* path : {"/", "/a", "/a/b/c", "a", "/x/../y", "/x/"}) {
    EXPECT_TRUE(FailsWith(add(path), Code::kInvalid)) << path;
  }
  // A request that is sent again after a lost reply.
  EXPECT_EQ(Must(cluster.admin().master().Call(rpc::kAddLink, first)).number(), first.number());
  EXPECT_EQ(Must(add("/a/bc")).number(), first.number() + 1);
}

TEST(Links, RemovalWaitsForTheOriginAndDeletesNothingThere) {
  TestCluster cluster(1);
  cluster.AddLink("/a", [](pb::Link& link) { link.set_upload_delay_ns(Duration(1h).count()); });
  const ClusterUser user = cluster.NewUser(0);
  Must(user.Write("/a/kept", "bytes"));

  EXPECT_TRUE(FailsWith(RemoveLink(cluster, "/a"), Code::kNotEmpty));
  Must(user.Write("/a/later", "more"));
  ASSERT_TRUE(user.Persist());
  Must(RemoveLink(cluster, "/a"));
  EXPECT_TRUE(FailsWith(user.Read("/a/kept"), Code::kNotFound));

  cluster.AddLink("/a");
  EXPECT_EQ(Must(user.Read("/a/kept")), "bytes");
  EXPECT_EQ(Must(user.Read("/a/later")), "more");
}

TEST(Links, NewSettingsReachClientsThatAreConnected) {
  TestCluster cluster(1);
  pb::Link link = cluster.AddLink("/a");
  const ClusterUser user = cluster.NewUser(0);
  Must(user.Write("/a/before", "x"));

  link.set_read_only(true);
  Must(cluster.admin().master().Call(rpc::kSetLink, link));
  EXPECT_TRUE(FailsWith(user.Write("/a/after", "x"), Code::kReadOnly));
  EXPECT_TRUE(user.Persist());

  link.set_url("file:///elsewhere");
  EXPECT_TRUE(FailsWith(cluster.admin().master().Call(rpc::kSetLink, link), Code::kInvalid));
}

TEST(Masters, ARestartCostsAClientNeitherItsLocksNorAnError) {
  TestCluster cluster(1);
  cluster.AddLink("/a");
  const ClusterUser holder = cluster.NewUser(0);
  const ClusterUser rival = cluster.NewUser(0);
  const auto file = Must(holder.Create("/a/lock"));
  const client::NodeRef ref = rival.Ref("/a/lock");
  const client::FileLock lock{.type = client::FileLock::Type::kExclusive, .flock = true};
  Must(holder.client->SetLock(ref.ino, lock, false));
  Must(file->Write(0, AsBytes("held")));

  cluster.StopMaster();
  const std::jthread restart([&] { cluster.StartMaster(); });
  Must(file->Sync());

  const auto other = Must(rival.client->Open(ref, client::Access::kRead));
  EXPECT_TRUE(FailsWith(rival.client->SetLock(ref.ino, lock, false), Code::kWouldBlock));
  EXPECT_EQ(Must(rival.Read("/a/lock")), "held");
}

TEST(Workers, KeepTheirIdentityAtANewAddress) {
  TestCluster cluster(2);
  const pb::Worker before = *Must(cluster.admin().Refresh())->FindWorker(cluster.IdOf(0));
  cluster.StopWorker(0);
  EXPECT_FALSE(Must(cluster.admin().Refresh())->FindWorker(before.id())->up());

  cluster.StartWorker(0);
  const auto map = Must(cluster.admin().Refresh());
  EXPECT_EQ(map->message().workers_size(), 2);
  EXPECT_TRUE(map->FindWorker(before.id())->up());
  EXPECT_NE(map->FindWorker(before.id())->run(), before.run());
}

TEST(Workers, OneAtAnothersAddressIsNeverTakenForIt) {
  TestCluster cluster(1);
  pb::JoinRequest join;
  *join.mutable_worker() = *cluster.admin().map()->FindWorker(cluster.IdOf(0));
  join.mutable_worker()->set_id(7);

  join.set_cluster("pcache-elsewhere");
  const auto refused = cluster.admin().master().Call(rpc::kJoin, join);
  ASSERT_FALSE(refused);
  EXPECT_THAT(refused.error().message, HasSubstr("pcache-elsewhere"));

  join.clear_cluster();
  Must(cluster.admin().master().Call(rpc::kJoin, join));
  EXPECT_THAT(Must(cluster.admin().Refresh())->FindWorker(cluster.IdOf(0))->addresses(),
              ElementsAre());
  // Someone answers at its address, but with another id.
  EXPECT_TRUE(ComesTrue([&] { return !cluster.admin().map()->FindWorker(7)->up(); }));
}

}  // namespace
}  // namespace pcache::testing
