#include "base/hash.h"
#include "worker/plain.h"
#include "worker/rig.h"

namespace pcache::worker {
namespace {

using Recovery = WorkerRig;

TEST_F(Recovery, NothingIsFetchedAgainAfterAKill) {
  Boot();
  const std::vector blobs = {Object("small", 70'000), Object("large", (5 * kMiB) + 1)};
  for (const pb::Blob& blob : blobs) EXPECT_TRUE(ReadsRight(blob));
  Kill();
  Boot();
  origin->FailWith(Code::kDenied);
  for (const pb::Blob& blob : blobs) EXPECT_TRUE(ReadsRight(blob));
  Must(Borrow(blobs.back()));
}

TEST_F(Recovery, AppendsMustBeInOrderAndARestartSealsThem) {
  Boot();
  const pb::Blob blob = Written();
  EXPECT_TRUE(FailsWith(Flush(blob, false), Code::kNotCached));
  EXPECT_TRUE(FailsWith(Append(blob, 3, "def"), Code::kNotCached));
  Must(Append(blob, 0, "abc"));
  Must(Append(blob, 3, "def"));
  Must(Append(blob, 3, "def"));
  EXPECT_TRUE(FailsWith(Append(blob, 7, "h"), Code::kInvalid));
  EXPECT_EQ(Dirty().items(0).lease(), kLease);
  Must(Flush(blob, false));
  Kill();
  Boot();
  EXPECT_TRUE(Holds(blob, "abcdef"));
  EXPECT_EQ(Dirty().items(0).lease(), 0);
  EXPECT_TRUE(FailsWith(Append(blob, 6, "g"), Code::kConflict));
  Release(blob);
  EXPECT_EQ(Dirty().items_size(), 0);
  EXPECT_TRUE(Holds(blob, "abcdef"));
}

TEST_F(Recovery, APowerFailureTakesUnsyncedBytesAndSaysSo) {
  Boot();
  const pb::Blob log = Written();
  Must(Append(log, 0, "synced"));
  Must(Flush(log, true));
  Must(Append(log, 6, " and not"));
  Must(Flush(log, false));
  const pb::Blob fetched = Object("fetched", 2 * kMiB);
  EXPECT_TRUE(ReadsRight(fetched));
  // This syncs the index, which now promises more than the data files will keep.
  const pb::Blob other = Written();
  Must(Append(other, 0, RandomBytes(kMiB, 1)));
  Must(Flush(other, true));
  LosePower();
  Boot();

  EXPECT_EQ(Stat(log).cached_bytes(), 6);
  EXPECT_TRUE(Holds(log, "synced"));
  EXPECT_EQ(Stat(fetched).cached_bytes(), 0);
  EXPECT_TRUE(ReadsRight(fetched));
}

// Blobs grow from a few bytes to a few chunks until the worker dies at a random disk operation.
TEST_F(Recovery, FlushedBytesSurviveCrashesAtAnyMoment) {
  struct Model {
    pb::Blob blob = Written();
    uint64_t length = 0;
    uint64_t flushed = 0;
    uint64_t synced = 0;
  };
  const std::string bytes = RandomBytes(8 * kMiB, 1);
  const auto contents = [&](size_t blob) { return std::string_view(bytes).substr(blob * 101); };
  options.space_patience = 0s;
  options.cache_bytes = 256 * kMiB;
  std::vector<Model> models;
  Boot();
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    std::mt19937_64 random(seed);
    const size_t first_new = models.size();
    models.resize(first_new + 3);
    disk.CutPower(random() % 120);
    for (bool alive = true; alive;) {
      const size_t index = first_new + (random() % 3);
      Model& model = models[index];
      if (const uint64_t action = random() % 5; action < 3 || model.length == 0) {
        const uint64_t most = random() % 8 == 0 ? 1500 * kKiB : 3000;
        const std::string_view piece = contents(index).substr(model.length, 1 + (random() % most));
        alive = Append(model.blob, model.length, piece).has_value();
        if (alive) model.length += piece.size();
      } else {
        alive = Flush(model.blob, action == 4).has_value();
        if (alive) model.flushed = model.length;
        if (alive && action == 4) model.synced = model.length;
      }
    }
    const bool power = seed % 3 != 0;
    power ? LosePower(seed % 2 == 0 ? 0.5 : 0.1) : Kill();
    Boot();
    for (size_t index = first_new - std::min<size_t>(first_new, 3); index < models.size();
         ++index) {
      Model& model = models[index];
      const auto state = Stat(model.blob);
      ASSERT_FALSE(state.damaged());
      ASSERT_GE(state.cached_bytes(), power ? model.synced : model.flushed);
      ASSERT_TRUE(Holds(model.blob, contents(index).substr(0, state.cached_bytes())));
      model.flushed = state.cached_bytes();
      if (index < first_new) Release(model.blob, true);
    }
    const pb::ListDirtyReply dirty = Dirty();
    for (const auto& item : dirty.items()) ASSERT_FALSE(item.damaged());
  }
}

TEST_F(Recovery, ADamagedIndexLosesOnlyTheDamagedRecord) {
  Boot();
  std::vector<pb::Blob> blobs;
  const std::string index = options.cache_directories.front() + "/pcache.index";
  for (int i = 0; i < 10; ++i) {
    blobs.push_back(Object(std::to_string(i), 5000));
    EXPECT_TRUE(ReadsRight(blobs.back()));
  }
  worker.reset();
  FlipByte(index, 3);
  FlipByte(index, 200);
  std::ofstream(index, std::ios::app) << "a torn tail";
  Boot();
  origin->requests = 0;
  for (const pb::Blob& blob : blobs) EXPECT_TRUE(ReadsRight(blob));
  EXPECT_EQ(origin->requests, 1);
}

TEST_F(Recovery, TheIndexIsCompactedWhileInUse) {
  Boot();
  const pb::Blob log = Written();
  const std::string bytes = RandomBytes(100 * 4000, 1);
  for (size_t offset = 0; offset < bytes.size(); offset += 100) {
    Must(Append(log, offset, std::string_view(bytes).substr(offset, 100)));
    Must(Flush(log, true));
  }
  const std::string index = options.cache_directories.front() + "/pcache.index";
  EXPECT_TRUE(Eventually([&] { return std::filesystem::file_size(index) < 270'000; }));
  LosePower();
  Boot();
  EXPECT_TRUE(Holds(log, bytes));
}

TEST_F(Recovery, RefusesAnIndexFromANewerRelease) {
  Boot();
  worker.reset();
  std::string header = "PCACHEJ\n" + std::string(BytesOf(uint32_t{2}));
  header += BytesOf(Crc32c(AsBytes(header)));
  std::fstream(options.cache_directories.front() + "/pcache.index") << header;
  EXPECT_TRUE(FailsWith(TryBoot(), Code::kUnsupported));
}

TEST_F(Recovery, RefusesASecondWorkerAndRemovesOnlyItsOwnLeftovers) {
  Boot();
  rpc::Dispatcher second;
  EXPECT_TRUE(FailsWith(Start(options, nullptr, second), Code::kConflict));
  const std::string foreign = options.cache_directories.front() + "/pcache.data/notes.blob";
  std::ofstream(foreign) << "mine";
  Must(Append(Written(), 0, RandomBytes(2 * kMiB, 1)));
  Kill();
  Boot();
  EXPECT_TRUE(Eventually([&] { return BytesOnDisk() < kMiB; }));
  EXPECT_TRUE(std::filesystem::exists(foreign));
}

}  // namespace
}  // namespace pcache::worker
