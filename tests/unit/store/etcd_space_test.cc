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

constexpr uint64_t kSmallQuota = 8 * kMiB;

EtcdCluster::Settings WithSmallQuota() {
  // etcd counts its size only when it commits to its file.
  return {
      .flags = {fmt::format("--quota-backend-bytes={}", kSmallQuota), "--backend-batch-limit=1"}};
}

// Writes new keys until one is refused for want of room, and returns how many were not.
uint64_t FillEtcd(const EtcdProcess& process) {
  for (uint64_t count = 0; count < 1000; ++count) {
    Must(process->Measure());
    const std::string key = BigEndian(count);
    const auto applied = process->Apply({.mutations = {{key, std::string(64 * kKiB, 'v')}}});
    EXPECT_EQ(process.Get(key) != "(none)", applied.has_value());
    if (applied) continue;
    EXPECT_TRUE(FailsWith(applied, Code::kNoSpace));
    EXPECT_THAT(applied.error().message, HasSubstr("etcd is full"));
    return count;
  }
  throw std::runtime_error("etcd never filled up");
}

bool MaintenanceMakesRoom(const EtcdProcess& process) {
  return Eventually(
      [&] {
        Must(process->Maintain());
        return process->Apply({.mutations = {{"new", std::string(256 * kKiB, 'v')}}}).has_value();
      },
      60s);
}

TEST(EtcdSpace, TheStoreStopsGrowingShortOfTheQuotaAndDeletingMakesRoom) {
  PCACHE_REQUIRE_ETCD();
  const EtcdCluster etcd(WithSmallQuota());
  const EtcdProcess process(
      EtcdOptions{.url = etcd.Url(), .quota_bytes = kSmallQuota, .patience = 20s});
  process.Put("lease", "1");
  const uint64_t count = FillEtcd(process);
  const Usage full = Must(process->Measure());
  EXPECT_EQ(full.quota_bytes, kSmallQuota);
  EXPECT_GT(full.used_bytes, kSmallQuota / 4 * 3);
  EXPECT_EQ(etcd.Control({"alarm", "list"}), "");

  process.Put("lease", "2");
  for (uint64_t i = 1; i < count; ++i) {
    Must(process->Apply({.mutations = {{BigEndian(i), std::nullopt}, {"receipt", "v"}}}));
  }
  ASSERT_TRUE(MaintenanceMakesRoom(process));
  EXPECT_TRUE(Eventually([&] {
    Must(process->Maintain());
    process.Put("lease", "3");
    return Must(process->Measure()).used_bytes < kSmallQuota / 2;
  }));
  EXPECT_EQ(process.Get(BigEndian(0)).size(), 64 * kKiB);
}

TEST(EtcdSpace, MaintenanceClearsTheAlarmThatHistoryRaised) {
  PCACHE_REQUIRE_ETCD();
  const EtcdCluster etcd(WithSmallQuota());
  const EtcdProcess process(
      EtcdOptions{.url = etcd.Url(), .quota_bytes = kSmallQuota, .patience = 20s});
  int written = 0;
  for (;; ++written) {
    ASSERT_LT(written, 1000);
    const auto applied = process->Apply(
        {.mutations = {{"k", std::to_string(written) + std::string(64 * kKiB, 'v')}}});
    if (Is(applied, Code::kNoSpace)) break;
    Must(applied);
  }
  EXPECT_EQ(std::stoi(process.Get("k")), written - 1);
  ASSERT_TRUE(Eventually([&] { return etcd.Control({"alarm", "list"}).contains("NOSPACE"); }));

  ASSERT_TRUE(MaintenanceMakesRoom(process));
  EXPECT_EQ(etcd.Control({"alarm", "list"}), "");
  EXPECT_EQ(std::stoi(process.Get("k")), written - 1);
}

TEST(EtcdSpace, DeletesWorkUnderTheAlarm) {
  PCACHE_REQUIRE_ETCD();
  const EtcdCluster etcd(WithSmallQuota());
  // Not told the real quota, so nothing stops it short.
  const EtcdProcess process(etcd.Url());
  const Revision revision = process.Put("doomed", "v");
  for (uint64_t i = 0;; ++i) {
    ASSERT_LT(i, 100);
    // So large that it is refused while etcd's file is still below the quota.
    const std::string value(i < 8 ? 512 * kKiB : 1300 * kKiB, 'v');
    if (Is(process->Apply({.mutations = {{BigEndian(i), value}}}), Code::kNoSpace)) break;
  }
  ASSERT_TRUE(FailsWith(process->Apply({.mutations = {{"small", "v"}}}), Code::kNoSpace));

  const EtcdProcess started_while_full(etcd.Url());
  Must(process->Apply({.keys = {{"doomed", revision}},
                       .mutations = {{"doomed", std::nullopt}, {BigEndian(0), std::nullopt}}}));
  EXPECT_EQ(started_while_full.Get("doomed"), "(none)");
  ASSERT_TRUE(MaintenanceMakesRoom(process));
}

}  // namespace
}  // namespace pcache::store
