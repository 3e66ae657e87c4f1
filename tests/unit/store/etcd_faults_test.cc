#include <csignal>
#include <future>

#include "base/cancel.h"
#include "store/etcd/mirror.h"
#include "store/etcd_cluster.h"
#include "support/results.h"

namespace pcache::store {
namespace {

using testing::EtcdCluster;
using testing::EtcdProcess;
using testing::Eventually;
using testing::FailsWith;
using ::testing::HasSubstr;
using testing::Must;

// Counts up in the store without pause, the way the master's callers would: after an unknown
// outcome it looks before it tries again.
class EtcdCounter {
 public:
  explicit EtcdCounter(Store& store, std::string key)
      : thread_([this, &store, key = std::move(key)](const std::stop_token& stop) {
          while (!stop.stop_requested()) {
            const Status stepped = Step(store, key);
            ASSERT_TRUE(stepped || Is(stepped, Code::kUnreachable) || Is(stepped, Code::kConflict))
                << stepped.error().message;
          }
        }) {}

  [[nodiscard]] bool Advances() const {
    const int before = acknowledged_;
    return Eventually([&] { return acknowledged_ > before + 10; }, 60s);
  }

 private:
  Status Step(Store& store, const std::string& key) {
    const Record now =
        PCACHE_TRY(PCACHE_TRY(store.Read())->Get(key)).value_or(Record{.value = "0"});
    const int count = std::stoi(now.value);
    EXPECT_GE(count, acknowledged_);
    EXPECT_LE(count, attempted_);
    attempted_ = count + 1;
    PCACHE_TRY(store.Apply(
        {.keys = {{key, now.revision}}, .mutations = {{key, std::to_string(count + 1)}}}));
    acknowledged_ = count + 1;
    return {};
  }

  int attempted_ = 0;
  std::atomic<int> acknowledged_ = 0;
  std::jthread thread_;
};

TEST(EtcdFaults, WorkGoesOnWhileEachMemberInTurnIsKilledOrPaused) {
  PCACHE_REQUIRE_ETCD();
  EtcdCluster etcd({});
  const EtcdProcess process(EtcdOptions{.url = etcd.Url()});
  const EtcdCounter first(*process, "first");
  const EtcdCounter second(*process, "second");
  const auto both_advance = [&] { return first.Advances() && second.Advances(); };
  ASSERT_TRUE(both_advance());
  // The store moves on to the next member each time, so the trouble follows it. The last round is
  // the leader's, in case it has been missed.
  for (size_t round = 0; round < 4; ++round) {
    const size_t member = round < 3 ? round : etcd.Leader();
    etcd.Kill(member);
    ASSERT_TRUE(both_advance()) << "killed " << member;
    etcd.Start(member);
    ASSERT_TRUE(etcd.AwaitHealth());
  }
  for (size_t round = 0; round < 4; ++round) {
    const size_t member = round < 3 ? round : etcd.Leader();
    etcd.Signal(member, SIGSTOP);
    ASSERT_TRUE(both_advance()) << "paused " << member;
    etcd.Signal(member, SIGCONT);
    ASSERT_TRUE(etcd.AwaitHealth());
  }
}

TEST(EtcdFaults, AnIdleWatcherNoticesThatItsMemberHasGoneSilent) {
  PCACHE_REQUIRE_ETCD();
  EtcdCluster etcd({});
  const EtcdProcess watcher(EtcdOptions{.url = etcd.Url()});
  const EtcdProcess writer(etcd.UrlOf(1));
  const Revision start = Must(watcher->Read())->revision();
  auto waiting = std::async(std::launch::async, [&] { return watcher->Watch(start, 10, 60s); });
  ASSERT_EQ(waiting.wait_for(300ms), std::future_status::timeout);
  etcd.Signal(0, SIGSTOP);
  ASSERT_TRUE(Eventually([&] { return writer->Read().has_value(); }));
  writer.Put("k", "v");
  EXPECT_EQ(Must(waiting.get()).keys.size(), 1);
}

// A mirror on its own, so that no other call finds the member silent first.
TEST(EtcdFaults, AStalledWatchIsStartedAgainElsewhere) {
  PCACHE_REQUIRE_ETCD();
  EtcdCluster cluster({});
  const EtcdProcess writer(cluster.UrlOf(1));
  const testing::TempDir scratch;
  const etcd::Url url = Must(etcd::ParseUrl(cluster.Url()));
  etcd::Client client({.patience = 5s}, url);
  const etcd::Layout layout(url.prefix);
  const auto table =
      Must(RocksTable::Open(scratch.path(), kMiB, RocksTable::Lifetime::kDisposable));
  etcd::Mirror mirror(client, layout, *table);
  Must(mirror.Start());
  Must(mirror.CatchUp(writer.Put("k", "watched")));
  ASSERT_EQ(client.turn(), 0);

  cluster.Signal(0, SIGSTOP);
  ASSERT_TRUE(Eventually([&] { return writer->Read().has_value(); }));
  const Revision missed = writer.Put("k", "missed");
  const CancelScope bound([deadline = Now() + 60s] { return Now() > deadline; });
  Must(mirror.CatchUp(missed));
  EXPECT_EQ(Must(table->Read()->Get("k")).value().value, "missed");
}

TEST(EtcdFaults, WithoutAQuorumCallsFailClearlyAndThenRecover) {
  PCACHE_REQUIRE_ETCD();
  EtcdCluster etcd({});
  const EtcdProcess process(EtcdOptions{.url = etcd.Url()});
  const EtcdProcess patient(etcd.Url());
  patient.Put("k", "before");
  const auto snapshot = Must(process->Read());
  etcd.Kill(1);
  etcd.Kill(2);

  const auto read = process->Read();
  ASSERT_TRUE(FailsWith(read, Code::kUnreachable));
  EXPECT_THAT(read.error().message, HasSubstr("etcd has no quorum or does not answer"));
  EXPECT_TRUE(FailsWith(process->Apply({.mutations = {{"other", "v"}}}), Code::kUnreachable));
  EXPECT_TRUE(FailsWith(process->Watch(snapshot->revision(), 1, 0s), Code::kUnreachable));
  EXPECT_EQ(Must(snapshot->Get("k")).value().value, "before");
  {
    const CancelScope scope([] { return true; });
    EXPECT_TRUE(FailsWith(patient->Read(), Code::kInterrupted));
  }
  const testing::TempDir scratch;
  EXPECT_TRUE(FailsWith(OpenEtcdStore({.url = etcd.Url(), .scratch_directory = scratch.path()}),
                        Code::kUnreachable));

  etcd.Start(1);
  ASSERT_TRUE(
      Eventually([&] { return process->Apply({.mutations = {{"k", "after"}}}).has_value(); }));
  EXPECT_EQ(patient.Get("k"), "after");
}

TEST(EtcdFaults, ACommitThatIsCancelledInTheQueueIsNeverApplied) {
  PCACHE_REQUIRE_ETCD();
  EtcdCluster etcd({.members = 1});
  const EtcdProcess process(etcd.Url());
  etcd.Signal(0, SIGSTOP);
  auto ahead = std::async(std::launch::async, [&] { return process.Put("ahead", "v"); });
  ASSERT_EQ(ahead.wait_for(500ms), std::future_status::timeout);
  {
    const CancelScope scope([] { return true; });
    EXPECT_TRUE(FailsWith(process->Apply({.mutations = {{"behind", "v"}}}), Code::kInterrupted));
  }
  etcd.Signal(0, SIGCONT);
  EXPECT_LT(ahead.get(), process.Put("later", "v"));
  EXPECT_EQ(process.Get("behind"), "(none)");
}

TEST(EtcdFaults, AProcessThatMissesACompactionLoadsAgain) {
  PCACHE_REQUIRE_ETCD();
  EtcdCluster etcd({});
  const size_t leader = etcd.Leader();
  const size_t away = (leader + 1) % 3;
  const EtcdProcess writer(etcd.UrlOf(leader));
  const EtcdProcess lagging(etcd.UrlOf(away));
  const auto miss = [&](const Commit& commit, bool compact) {
    etcd.Kill(away);
    Must(writer->Apply(commit));
    const Revision last = writer.Put("last", "v");
    if (compact) etcd.Control({"compact", std::to_string(last)}, leader);
    etcd.Start(away);
    ASSERT_TRUE(etcd.AwaitHealth());
  };

  const Revision start = Must(lagging->Read())->revision();
  miss({.mutations = {{"deleted", "old"}, {"changed", "old"}}}, /*compact=*/false);
  EXPECT_EQ(Must(lagging->Watch(start, 10, 0s)).keys.size(), 3);

  const auto old = Must(lagging->Read());
  miss({.mutations = {{"deleted", std::nullopt}, {"changed", "new"}}}, /*compact=*/true);
  EXPECT_EQ(lagging.Get("changed"), "new");
  EXPECT_EQ(lagging.Get("deleted"), "(none)");
  EXPECT_TRUE(FailsWith(lagging->Watch(old->revision(), 10, 0s), Code::kStale));
  EXPECT_EQ(Must(old->Get("deleted")).value().value, "old");

  const Revision reloaded = Must(lagging->Read())->revision();
  writer.Put("next", "v");
  EXPECT_EQ(Must(lagging->Watch(reloaded, 10, 0s)).keys.size(), 1);
}

TEST(EtcdFaults, AnEmptiedEtcdIsNotMistakenForAnEmptyStore) {
  PCACHE_REQUIRE_ETCD();
  EtcdCluster etcd({.members = 1});
  const EtcdProcess process(etcd.Url());
  process.Put("k", "v");
  etcd.Kill(0);
  std::filesystem::remove_all(etcd.DataDirectory(0));
  etcd.Start(0);
  ASSERT_TRUE(etcd.AwaitHealth());
  EXPECT_TRUE(FailsWith(process->Read(), Code::kCorrupt));
  EXPECT_TRUE(FailsWith(process->Apply({.mutations = {{"k", "v"}}}), Code::kCorrupt));
  EXPECT_EQ(EtcdProcess(etcd.Url()).Get("k"), "(none)");
}

TEST(EtcdFaults, ARestoredEtcdIsNoticedEvenOnceItsRevisionHasPassedOurs) {
  PCACHE_REQUIRE_ETCD();
  namespace fs = std::filesystem;
  EtcdCluster etcd({.members = 1});
  const EtcdProcess process(etcd.Url());
  process.Put("k", "common");

  // The other history is made on a copy, by a member that the process cannot reach.
  EtcdCluster elsewhere({.members = 1});
  elsewhere.Kill(0);
  fs::remove_all(elsewhere.DataDirectory(0));
  etcd.Signal(0, SIGSTOP);
  fs::copy(etcd.DataDirectory(0), elsewhere.DataDirectory(0), fs::copy_options::recursive);
  etcd.Signal(0, SIGCONT);
  elsewhere.Start(0);
  ASSERT_TRUE(elsewhere.AwaitHealth());
  const Revision ours = process.Put("k", "ours");
  ASSERT_EQ(process.Get("k"), "ours");
  for (const EtcdProcess other(elsewhere.Url()); other.Put("k", "theirs") < ours + 3;) {
  }

  elsewhere.Kill(0);
  etcd.Kill(0);
  fs::remove_all(etcd.DataDirectory(0));
  fs::rename(elsewhere.DataDirectory(0), etcd.DataDirectory(0));
  etcd.Start(0);
  ASSERT_TRUE(etcd.AwaitHealth());
  const auto read = process->Read();
  ASSERT_TRUE(FailsWith(read, Code::kCorrupt));
  EXPECT_THAT(read.error().message, HasSubstr(fmt::format("revision {} has changed", ours)));
}

}  // namespace
}  // namespace pcache::store
