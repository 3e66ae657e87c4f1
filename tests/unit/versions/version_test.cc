#include <fcntl.h>
#include <sys/mman.h>

#include <csignal>
#include <set>

#include "client/datasets/mapping.h"
#include "rpc/batch.h"
#include "versions/rig.h"

namespace pcache::testing {
namespace {

constexpr int kNoHome = TestCluster::kNoHome;

// The cache files that this process has mapped.
std::set<std::string> MappedFiles() {
  std::set<std::string> paths;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    // The workers' own mappings cannot be read, and only tell them what is in memory.
    if (line.contains("/pcache.data/") && line.contains(" r--"))
      paths.insert(line.substr(line.find('/')));
  }
  return paths;
}

bool ComesToNeedNoWorker(VersionRig& rig, client::Version& version) {
  return ComesTrue([&] {
    rig.view->TakeReads();
    Must(rig.ReadAll(version));
    return rig.view->TakeReads().empty();
  });
}

TEST(Version, ReadsABatchWithOneRequestForEachWorkerAndOneForTheMaster) {
  VersionRig rig({.workers = 3, .packs = 60, .files_per_pack = 5});
  const auto version = rig.Open(kNoHome);
  rig.view->TakeReads();
  rig.master_calls = 0;
  for (int epoch = 0; epoch < 2; ++epoch) {
    Must(rig.ReadAll(*version));
    EXPECT_THAT(
        rig.view->TakeReads(),
        ::testing::AllOf(::testing::SizeIs(3), ::testing::Each(::testing::Pair(::testing::_, 1))));
  }
  // The loader's threads may have asked at the same moment as the reader.
  EXPECT_LE(rig.master_calls, 5);
}

TEST(Version, AsksTheNextWorkerForWhatADeadOneOwned) {
  VersionRig rig({.workers = 3, .packs = 60, .files_per_pack = 5});
  const auto version = rig.Open(0);
  rig.cluster.StopWorker(0);
  rig.cluster.StopWorker(1);
  Must(rig.ReadAll(*version));
}

TEST(Version, MapsWhatIsHintedAndGoesOnWithoutItsWorker) {
  VersionRig rig({});
  const auto version = rig.Open(0);
  EXPECT_TRUE(FailsWith(version->Prefetch(std::array{4U}), Code::kInvalid));
  Must(version->Prefetch(std::array{0U, 1U, 2U, 3U}));
  ASSERT_TRUE(ComesTrue([] { return MappedFiles().size() == 4; }));
  ASSERT_TRUE(ComesToNeedNoWorker(rig, *version));
  EXPECT_TRUE(ComesTrue([&] { return rig.cluster.StatusOf(0).loans() == 0; }));

  rig.cluster.StopWorker(0);
  Must(rig.ReadAll(*version));
  rig.cluster.WipeWorker(0);
  rig.cluster.StartWorker(0);
  EXPECT_TRUE(ComesTrue([] { return MappedFiles().empty(); }));
  Must(rig.ReadAll(*version));
}

TEST(Version, KeepsCopiesOfPacksThatAreTooSmallToMap) {
  VersionRig rig({.packs = 1100, .files_per_pack = 1, .file_bytes = 8});
  const auto version = rig.Open(0);
  EXPECT_TRUE(ComesToNeedNoWorker(rig, *version));
}

TEST(Version, RenewsGrantsThatHaveRunOutAllAtOnce) {
  VersionRig rig({.workers = 2});
  const auto version = rig.Open(kNoHome, rig.cluster.AddKey("team", "/data"));
  rig.master_calls = 0;
  rig.expired_grants = 4;
  std::string first(16 * kKiB, '\0');
  Must(version->ReadBatch(std::array{client::Version::Wanted{0, AsBuffer(first)}}));
  EXPECT_EQ(rig.expired_grants, 0);
  Must(rig.ReadAll(*version));
  EXPECT_THAT(rig.master_calls.load(), ::testing::AllOf(::testing::Ge(2), ::testing::Le(8)));
}

TEST(Version, FetchesAMappedManifestAgainWhenItsFileIsDamaged) {
  VersionRig rig({.packs = 1, .empty_files = 6000});
  for (const bool cut_short : {false, true}) {
    const auto version = rig.Open(0);
    ASSERT_EQ(MappedFiles().size(), 1);
    const std::string path = *MappedFiles().begin();
    if (cut_short) {
      Must(version->manifest().CheckAll());  // What has been checked once can still be lost.
      std::filesystem::resize_file(path, 0);
    } else {
      std::fstream(path).seekp(static_cast<int>(rig.manifest().size() / 2)) << "wrong";
    }
    Must(version->manifest().CheckAll());
    Must(rig.ReadAll(*version));
  }
}

TEST(ReadBlobs, RefusesWhatIsMalformedTooLargeOrNotGranted) {
  VersionRig rig({});
  const auto version = rig.Open(0, rig.cluster.AddKey("team", "/data"));
  pb::ReadBlobsRequest good;
  *good.add_blobs() = rig.Granted(rig.manifest());
  good.add_ranges()->set_length(8);
  const auto ask = [&](const std::function<void(pb::ReadBlobsRequest&)>& change) {
    pb::ReadBlobsRequest request = good;
    change(request);
    std::string room(8, '\0');
    rpc::Payload payload{.reply = AsBuffer(room)};
    return rig.view->worker(rig.cluster.IdOf(0)).Call(rpc::kReadBlobs, request, payload);
  };
  Must(ask([](auto&) {}));
  EXPECT_TRUE(FailsWith(ask([](auto& r) { r.mutable_ranges(0)->set_blob(1); }), Code::kInvalid));
  EXPECT_TRUE(FailsWith(ask([](auto& r) { r.mutable_ranges(0)->set_length(7); }), Code::kInvalid));
  EXPECT_TRUE(FailsWith(ask([](auto& r) { r.mutable_ranges(0)->set_length(9); }), Code::kInvalid));
  EXPECT_TRUE(FailsWith(ask([](auto& r) { r.mutable_ranges(0)->set_offset(UINT64_MAX - 3); }),
                        Code::kInvalid));
  EXPECT_TRUE(FailsWith(ask([](auto& r) {
                          while (r.ranges_size() <= rpc::kMaxBatchRanges) r.add_ranges();
                        }),
                        Code::kTooLarge));
  EXPECT_TRUE(FailsWith(ask([](auto& r) { r.mutable_blobs(0)->clear_grant(); }), Code::kDenied));
  EXPECT_TRUE(FailsWith(ask([](auto& r) { r.mutable_blobs(0)->set_key("0.tar"); }), Code::kDenied));
}

TEST(MappingDeathTest, LeavesOtherBusErrorsFatal) {
  const auto read_past_the_end = [] {
    const UniqueFd empty(memfd_create("empty", 0));
    const auto ours = Must(client::Mapping::OfFile(empty.get(), kMiB));
    const volatile std::byte* mine = ours->bytes().data();
    if (*mine != std::byte{0} || !ours->has_lost_pages()) return;
    std::fputs("ours read as zeros", stderr);
    void* theirs = mmap(nullptr, kMiB, PROT_READ, MAP_SHARED, empty.get(), 0);
    std::fputc(*static_cast<const volatile char*>(theirs), stderr);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(read_past_the_end(), "ours read as zeros");
}

}  // namespace
}  // namespace pcache::testing
