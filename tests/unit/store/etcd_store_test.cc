#include "store/etcd/etcd_store.h"

#include <future>
#include <set>

#include "base/hash.h"
#include "base/text.h"
#include "store/etcd/url.h"
#include "store/etcd_cluster.h"
#include "store/prefixed_store.h"
#include "store/store_contract.h"
#include "support/results.h"

namespace pcache::store {
namespace {

using testing::EtcdCluster;
using testing::EtcdProcess;
using testing::FailsWith;
using testing::Must;

std::string NewEtcdPrefix() { return fmt::format("test/{:016x}", Random64()); }
std::string NewEtcdUrl() { return EtcdCluster::Shared().Url(NewEtcdPrefix()); }

// The hardest case: a view with the longest prefix, of a store with the longest prefix.
class EtcdRig final : public StoreRig {
 public:
  explicit EtcdRig(bool longest_prefixes) : longest_prefixes_(longest_prefixes) {
    std::string prefix = NewEtcdPrefix();
    if (longest_prefixes) prefix.resize(etcd::kMaxUrlPrefixBytes, 'p');
    url_ = EtcdCluster::Shared().Url(prefix);
    Reopen();
  }

  Store& store() override { return *store_; }
  void Reopen() override {
    store_.reset();
    store_ =
        Must(OpenEtcdStore({.url = url_, .scratch_directory = scratch_.path(), .patience = 20s}));
    if (longest_prefixes_) {
      store_ = NewPrefixedStore(std::move(store_), std::string(kMaxViewPrefixBytes, '\xff'));
    }
  }

 private:
  const bool longest_prefixes_;
  std::string url_;
  testing::TempDir scratch_;
  std::unique_ptr<Store> store_;
};

template <bool longest_prefixes>
std::unique_ptr<StoreRig> NewEtcdRig() {
  return EtcdCluster::Installed() ? std::make_unique<EtcdRig>(longest_prefixes) : nullptr;
}

INSTANTIATE_TEST_SUITE_P(Etcd, StoreContract, ::testing::Values(NewEtcdRig<false>));
INSTANTIATE_TEST_SUITE_P(PrefixedEtcd, StoreContract, ::testing::Values(NewEtcdRig<true>));

TEST(EtcdStore, ProcessesOnDifferentMembersSeeEachOtherAtOnce) {
  PCACHE_REQUIRE_ETCD();
  const std::string prefix = "/" + NewEtcdPrefix();
  const EtcdProcess writer(EtcdCluster::Shared().UrlOf(0) + prefix);
  const EtcdProcess reader(EtcdCluster::Shared().UrlOf(1) + prefix);
  // Keeps a barrier in flight, which a later read must not settle for.
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_TRUE(reader->Read());
  });
  Revision seen = Must(reader->Read())->revision();
  for (int i = 0; i < 200; ++i) {
    const Revision written = writer.Put("k", std::to_string(i));
    if (i % 2 == 0) {
      ASSERT_EQ(reader.Get("k"), std::to_string(i));
    }
    const Changes changes = Must(reader->Watch(seen, 10, 0s));
    ASSERT_EQ(changes.keys.size(), 1);
    ASSERT_EQ(changes.through, written);
    seen = written;
  }
}

TEST(EtcdStore, StoresWhosePrefixesNestStayApart) {
  PCACHE_REQUIRE_ETCD();
  const std::string url = NewEtcdUrl();
  const EtcdProcess outer(url);
  const EtcdProcess inner(url + "/d");
  const Revision mine = outer.Put("k", "outer");
  inner.Put("k", "inner");
  const auto snapshot = Must(outer->Read());
  EXPECT_EQ(snapshot->revision(), mine);
  EXPECT_EQ(Must(snapshot->Scan("", "\xff", 10)).size(), 1);
  EXPECT_EQ(Must(Must(EtcdProcess(url)->Read())->Scan("", "\xff", 10)).size(), 1);
}

// Moves a unit between two accounts. False if it lost a race.
bool TryTransfer(Store& store, const std::string& from, const std::string& to) {
  const auto snapshot = Must(store.Read());
  Commit commit;
  for (const auto& [key, change] : {std::pair(from, -1), std::pair(to, 1)}) {
    const Record account = Must(snapshot->Get(key)).value_or(Record{.value = "0"});
    commit.keys.push_back({key, account.revision});
    commit.mutations.push_back({key, std::to_string(std::stoi(account.value) + change)});
  }
  commit.mutations.push_back({"blind", from});
  const Result<Revision> applied = store.Apply(commit);
  if (!Is(applied, Code::kConflict)) Must(applied);
  return applied.has_value();
}

TEST(EtcdStore, RacingProcessesApplyExactlyTheCommitsThatSucceed) {
  PCACHE_REQUIRE_ETCD();
  static constexpr size_t kAccounts = 24;
  const std::string url = NewEtcdUrl();
  const std::array<EtcdProcess, 2> processes{EtcdProcess(url), EtcdProcess(url)};
  std::array<std::atomic<int>, kAccounts> expected{};
  std::atomic<int> lost = 0;
  std::vector<std::jthread> threads;
  threads.reserve(12);
  for (size_t seed = 0; seed < 12; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937_64 random(seed);
      for (int i = 0; i < 40; ++i) {
        const size_t from = random() % kAccounts;
        const size_t to = (from + 1 + (random() % (kAccounts - 1))) % kAccounts;
        while (!TryTransfer(*processes.at(seed % 2), BigEndian(from), BigEndian(to))) ++lost;
        --expected.at(from);
        ++expected.at(to);
      }
    });
  }
  threads.clear();
  EXPECT_GT(lost, 0);
  for (size_t account = 0; account < kAccounts; ++account) {
    for (const EtcdProcess& process : processes) {
      EXPECT_EQ(process.Get(BigEndian(account)), std::to_string(expected.at(account)));
    }
  }
}

TEST(EtcdStore, OneOfTheRivalsForAnEmptyRangeWins) {
  PCACHE_REQUIRE_ETCD();
  const std::string url = NewEtcdUrl();
  const std::array<EtcdProcess, 2> processes{EtcdProcess(url), EtcdProcess(url)};
  for (int round = 0; round < 20; ++round) {
    const std::string range = fmt::format("{}/", round);
    const Revision seen = Must(processes[0]->Read())->revision();
    std::vector<std::future<Result<Revision>>> rivals;
    rivals.reserve(6);
    for (size_t i = 0; i < 6; ++i) {
      rivals.push_back(std::async(std::launch::async, [&, i] {
        return processes.at(i % 2)->Apply({.ranges = {{range, PrefixEnd(range), seen}},
                                           .mutations = {{range + BigEndian(i), "v"}}});
      }));
    }
    int losers = 0;
    for (auto& rival : rivals) losers += Is(rival.get(), Code::kConflict) ? 1 : 0;
    ASSERT_EQ(losers, 5);
    ASSERT_EQ(Must(Must(processes[1]->Read())->Scan(range, PrefixEnd(range), 10)).size(), 1);
  }
}

TEST(EtcdStore, ConcurrentCommitsShareTransactionsAndOnlyTheGuiltyFail) {
  PCACHE_REQUIRE_ETCD();
  static constexpr size_t kThreads = 16;
  static constexpr size_t kCommits = 20;
  const EtcdProcess process(NewEtcdUrl());
  const Revision parent = process.Put("parent", "v");
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (size_t thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      for (size_t i = 0; i < kCommits; ++i) {
        const std::string key = fmt::format("child/{}/{}", thread, i);
        const Result<Revision> applied =
            process->Apply({.keys = {{"parent", thread == 0 ? 0 : parent}, {key, 0}},
                            .mutations = {{key, "v"}, {"time", key}}});
        EXPECT_TRUE(thread == 0 ? Is(applied, Code::kConflict) : applied.has_value());
      }
    });
  }
  threads.clear();
  const std::vector<Record> children = Must(Must(process->Read())->Scan("child/", "child0", 1000));
  EXPECT_EQ(children.size(), (kThreads - 1) * kCommits);
  std::set<Revision> revisions;
  for (const Record& child : children) revisions.insert(child.revision);
  EXPECT_LT(revisions.size(), children.size() / 2);
}

TEST(EtcdStore, ANewProcessLoadsEveryPage) {
  PCACHE_REQUIRE_ETCD();
  const std::string url = NewEtcdUrl();
  const EtcdProcess first(url);
  for (uint64_t batch = 0; batch < 20; ++batch) {
    Commit commit;
    for (uint64_t i = 0; i < 100; ++i) {
      commit.mutations.push_back({BigEndian((i * 20) + batch), testing::RandomBytes(i * batch, i)});
    }
    Must(first->Apply(commit));
  }
  const EtcdProcess second(url);
  const std::vector<Record> written = Must(Must(first->Read())->Scan("", "\xff", 5000));
  const std::vector<Record> loaded = Must(Must(second->Read())->Scan("", "\xff", 5000));
  ASSERT_EQ(loaded.size(), 2000);
  EXPECT_TRUE(std::ranges::equal(written, loaded, [](const Record& a, const Record& b) {
    return a.key == b.key && a.value == b.value && a.revision == b.revision;
  }));
  EXPECT_TRUE(FailsWith(second->Watch(written[0].revision, 10, 0s), Code::kStale));
}

TEST(EtcdStore, RefusesANewerFormatAndAnotherProgramsKey) {
  PCACHE_REQUIRE_ETCD();
  for (const char* head : {"\x08\x02", "theirs"}) {
    const std::string prefix = NewEtcdPrefix();
    EtcdCluster::Shared().Control({"put", fmt::format("/{}/:head", prefix), head});
    const testing::TempDir scratch;
    EXPECT_TRUE(FailsWith(OpenEtcdStore({.url = EtcdCluster::Shared().Url(prefix),
                                         .scratch_directory = scratch.path(),
                                         .patience = 20s}),
                          Code::kUnsupported));
  }
}

}  // namespace
}  // namespace pcache::store
