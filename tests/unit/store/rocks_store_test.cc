#include "store/rocks_store.h"

#include <rocksdb/db.h>
#include <rocksdb/perf_context.h>

#include <filesystem>

#include "store/store_contract.h"
#include "support/results.h"
#include "support/scratch.h"

namespace pcache::store {
namespace {

using testing::FailsWith;
using testing::Must;

class RocksRig final : public StoreRig {
 public:
  RocksRig() { Reopen(); }

  Store& store() override { return *store_; }
  void Reopen() override {
    store_.reset();
    store_ = Must(OpenRocksStore(directory_.path(), 4 * kMiB));
  }
  [[nodiscard]] const std::string& path() const { return directory_.path(); }

 private:
  testing::TempDir directory_;
  std::unique_ptr<Store> store_;
};

std::unique_ptr<StoreRig> NewRocksRig() { return std::make_unique<RocksRig>(); }

INSTANTIATE_TEST_SUITE_P(Rocks, StoreContract, ::testing::Values(NewRocksRig));

void WriteRawKey(const std::string& directory, const std::string& key, const std::string& value) {
  rocksdb::Options options;
  options.create_if_missing = true;
  rocksdb::DB* opened = nullptr;
  ASSERT_TRUE(rocksdb::DB::Open(options, directory, &opened).ok());
  const std::unique_ptr<rocksdb::DB> db(opened);
  ASSERT_TRUE(db->Put({}, key, value).ok());
}

TEST(RocksStore, RefusesAnotherFormatAndAnotherProgramsDatabase) {
  const testing::TempDir newer;
  WriteRawKey(newer.path(), "format", "pcache-store-2");
  EXPECT_TRUE(FailsWith(OpenRocksStore(newer.path(), kMiB), Code::kUnsupported));
  const testing::TempDir foreign;
  WriteRawKey(foreign.path(), "theirs", "v");
  EXPECT_TRUE(FailsWith(OpenRocksStore(foreign.path(), kMiB), Code::kInvalid));
}

TEST(RocksStore, RefusesASecondOpener) {
  const RocksRig rig;
  EXPECT_TRUE(FailsWith(OpenRocksStore(rig.path(), kMiB), Code::kIo));
}

TEST(RocksStore, ATornLogLosesOnlyTheNewestCommits) {
  namespace fs = std::filesystem;
  RocksRig rig;
  for (uint64_t i = 0; i < 100; ++i) Must(rig.store().Apply({.mutations = {{BigEndian(i), "v"}}}));

  const testing::TempDir crashed;
  fs::copy(rig.path(), crashed.path());
  for (const auto& file : fs::directory_iterator(crashed.path())) {
    if (file.path().extension() == ".log") fs::resize_file(file, file.file_size() / 2);
  }
  const auto store = Must(OpenRocksStore(crashed.path(), kMiB));
  const auto snapshot = Must(store->Read());
  const std::vector<Record> left = Must(snapshot->Scan("", "\xff", 100));
  ASSERT_GT(left.size(), 0);
  EXPECT_LT(left.size(), 100);
  EXPECT_EQ(left.back().key, BigEndian(left.size() - 1));
  EXPECT_EQ(left.back().revision, snapshot->revision());
}

TEST(RocksStore, AWatcherThatFallsBehindTheHistoryIsTold) {
  RocksRig rig;
  const Revision start = Must(rig.store().Read())->revision();
  Revision last = 0;
  for (int i = 0; i < 1000; ++i) {
    last = Must(rig.store().Apply({.mutations = {{std::string(kKiB, 'k'), "v"}}}));
  }
  EXPECT_TRUE(FailsWith(rig.store().Watch(start, 10, 0s), Code::kStale));
  EXPECT_EQ(Must(rig.store().Watch(last - 10, 100, 0s)).keys.size(), 10);
}

TEST(RocksStore, PollingADrainedQueueStopsSteppingOverItsDeletedKeys) {
  RocksRig rig;
  for (uint64_t batch = 0; batch < 100; ++batch) {
    Commit commit;
    for (uint64_t i = 0; i < 100; ++i) {
      commit.mutations.push_back({"queue/" + BigEndian((batch * 100) + i), "work"});
    }
    Must(rig.store().Apply(commit));
    for (Commit::Mutation& mutation : commit.mutations) mutation.value.reset();
    Must(rig.store().Apply(commit));
  }
  const auto tombstones_in_a_poll = [&] {
    rocksdb::get_perf_context()->Reset();
    EXPECT_TRUE(Must(Must(rig.store().Read())->Scan("queue/", "queue0", 1)).empty());
    return rocksdb::get_perf_context()->internal_delete_skipped_count;
  };
  ASSERT_GT(tombstones_in_a_poll(), 1000);
  EXPECT_TRUE(testing::Eventually([&] { return tombstones_in_a_poll() == 0; }));
}

}  // namespace
}  // namespace pcache::store
