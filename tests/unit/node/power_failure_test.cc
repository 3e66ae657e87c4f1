#include <algorithm>
#include <random>

#include "base/limits.h"
#include "node/scenario.h"
#include "support/faulty_disk.h"

namespace pcache::testing {
namespace {

// A real store that remembers its commits, so that it can be rebuilt without the unsynced ones.
class MortalStore final : public store::Store {
 public:
  MortalStore() { Rebuild(); }

  void CutPower() {
    const std::scoped_lock lock(mutex_);
    powered_ = false;
  }

  // Keeps that share of the unsynced commits, oldest first. Nothing may be using the store.
  void Reboot(double kept) {
    synced_ += static_cast<size_t>(kept * static_cast<double>(commits_.size() - synced_));
    commits_.resize(synced_);
    powered_ = true;
    Rebuild();
  }

  Result<std::unique_ptr<store::Snapshot>> Read() override { return inner_->Read(); }

  Result<Revision> Apply(const store::Commit& commit) override {
    const std::scoped_lock lock(mutex_);
    if (!powered_) return Fail(Code::kIo, "no power");
    const Revision revision = PCACHE_TRY(inner_->Apply(commit));
    commits_.push_back({.mutations = commit.mutations});
    return revision;
  }

  Status Sync() override {
    const std::scoped_lock lock(mutex_);
    if (!powered_) return Fail(Code::kIo, "no power");
    synced_ = commits_.size();
    return {};
  }

  Result<store::Changes> WatchPrefix(std::string_view prefix, Revision after, size_t limit,
                                     Duration wait) override {
    return inner_->WatchPrefix(prefix, after, limit, wait);
  }

 private:
  void Rebuild() {
    inner_ =
        Must(store::OpenRocksStore(fmt::format("{}/{}", directory_.path(), ++boots_), 16 * kMiB));
    for (const store::Commit& commit : commits_) Must(inner_->Apply(commit));
  }

  TempDir directory_;
  int boots_ = 0;
  std::unique_ptr<store::Store> inner_;
  std::mutex mutex_;
  std::vector<store::Commit> commits_;
  size_t synced_ = 0;
  bool powered_ = true;
};

// Lets a test act just before the first durable commit reaches the master.
class BeforeSync final : public rpc::Channel {
 public:
  BeforeSync(rpc::Channel& inner, std::function<void()> act)
      : inner_(inner), act_(std::move(act)) {}

  Status Invoke(uint32_t method, const rpc::Message& request, rpc::Message& reply,
                rpc::Payload& payload) override {
    if (method == rpc::kCommitWrites.id &&
        static_cast<const pb::CommitWritesRequest&>(request).durable()) {
      std::call_once(once_, act_);
    }
    return inner_.Invoke(method, request, reply, payload);
  }

 private:
  rpc::Channel& inner_;
  const std::function<void()> act_;
  std::once_flag once_;
};

class PowerFailure : public Scenario {
 protected:
  PowerFailure() {
    node_.store = std::make_unique<MortalStore>();
    node_.worker_options.disk = &disk_;
  }
  ~PowerFailure() override { node_.Stop(); }

  // By default the worst case: the store has every commit, and the disk none of the unsynced bytes.
  void FailAndRecover(double commits_kept = 1.0, double bytes_lost = 1.0) {
    auto& store = dynamic_cast<MortalStore&>(*node_.store);
    store.CutPower();
    disk_.CutPower();
    node_.Stop();
    store.Reboot(commits_kept);
    disk_.Reboot(bytes_lost);
    node_.Start();
    node_.StartUpkeep();
  }

  std::vector<std::pair<pb::Incident::Kind, std::string>> Incidents() {
    std::vector<std::pair<pb::Incident::Kind, std::string>> incidents;
    const pb::MasterStatus report = Report();
    for (const auto& incident : report.incidents())
      incidents.emplace_back(incident.kind(), incident.path());
    return incidents;
  }

  FaultyDisk disk_;
};

TEST_F(PowerFailure, AnUnsyncedReplacementIsRolledBackAndReported) {
  node_.PutInOrigin("cold", "from the origin");
  node_.Start();
  Write("dirty", "synced, but never uploaded", true);
  for (const char* name : {"cold", "dirty"}) {
    Write("tmp", RandomBytes(3 * kMiB, 1));
    Rename("tmp", name);
  }
  Write("new", "never synced");
  FailAndRecover();

  Persist();
  const Objects expected{{"cold", "from the origin"}, {"dirty", "synced, but never uploaded"}};
  EXPECT_EQ(InOrigin(), expected);
  for (const auto& [name, bytes] : expected) EXPECT_EQ(Read(name), bytes);
  EXPECT_FALSE(Exists("new"));
  using ::testing::Pair;
  EXPECT_THAT(Incidents(),
              ::testing::UnorderedElementsAre(Pair(pb::Incident::ROLLED_BACK, "/cold"),
                                              Pair(pb::Incident::ROLLED_BACK, "/dirty"),
                                              Pair(pb::Incident::LOST, "/new")));
}

TEST_F(PowerFailure, AnFsyncIsNotRolledBackWithAnotherWritersUnsyncedBytes) {
  node_.Start();
  Write("f", "old", true);
  {
    BeforeSync master(node_.dispatcher(), [&] {
      const auto file = Open("f");
      Must(file->Write(kMiB, AsBytes(RandomBytes(3 * kMiB, 1))));
      Must(file->Flush());
    });
    const auto other = Must(client::Connect(master, node_.dispatcher(), {}));
    const auto file = Must(other->Open(At("f"), client::Access::kReadWrite));
    Must(file->Write(0, AsBytes("new")));
    Must(file->Sync());
  }
  FailAndRecover();

  std::string head(3, '?');
  Must(Must(client().Open(At("f"), client::Access::kRead))->Read(0, AsBuffer(head)));
  EXPECT_EQ(head, "new");
  EXPECT_THAT(Incidents(), ::testing::ElementsAre(::testing::Pair(pb::Incident::LOST, "/f")));
}

TEST_F(PowerFailure, APartUploadedUnderATemporaryNameDoesNotReplaceTheCheckpoint) {
  node_.PutInOrigin("ckpt", "good");
  node_.Start();
  node_.StartUpkeep();
  Write("tmp", "first half");
  Persist();
  node_.StopUpkeep();
  Must(Open("tmp")->Write(10, AsBytes("second half")));
  Rename("tmp", "ckpt");
  FailAndRecover();
  Persist();
  EXPECT_EQ(InOrigin(), (Objects{{"ckpt", "good"}}));
}

TEST_F(PowerFailure, AFileWhoseTruncationAloneSurvivedGetsItsBytesBack) {
  node_.PutInOrigin("ckpt", "good");
  node_.Start();
  {
    const auto file = Open("ckpt");
    Must(file->Truncate(0));
    Must(client().GetBacklog(client().root(), {.hurry = true}));
    Must(client().SyncDirectory(client().root()));
    Must(file->Write(0, AsBytes("closed, but not synced")));
  }
  FailAndRecover(0.0);
  Persist();
  EXPECT_EQ(InOrigin(), (Objects{{"ckpt", "good"}}));
}

TEST_F(PowerFailure, AFileWithEveryNameItMayHaveIsRemoved) {
  node_.Start();
  Write("f", "never synced");
  Must(client().SetAttributes(At("f"), {.mode = 0600}));
  for (int i = 1; i < kMaxHardLinks; ++i) {
    MakeDirectory(std::to_string(i));
    Must(client().HardLink(At("f"), At(std::to_string(i)), "f"));
  }
  FailAndRecover();
  EXPECT_EQ(Incidents().size(), kMaxHardLinks);
}

TEST_F(PowerFailure, AnUploadThatLandedUnrecordedIsKept) {
  node_.PutInOrigin("log", "one ");
  node_.Start();
  Must(Open("log")->Write(4, AsBytes("two")));
  origin_->After("PUT log", [&] {
    dynamic_cast<MortalStore&>(*node_.store).CutPower();
    return Status();
  });
  node_.StartUpkeep();
  ASSERT_TRUE(Eventually([&] { return origin_->AllHooksFired(); }));
  FailAndRecover();
  Persist();
  EXPECT_EQ(InOrigin(), (Objects{{"log", "one two"}}));
  EXPECT_EQ(Read("log"), "one two");
}

TEST_F(PowerFailure, EveryFileIsItsLastSyncedVersionOrALaterOne) {
  constexpr uint64_t kSeed = 11;
  constexpr int kSteps = 8;
  std::mt19937_64 random(kSeed);
  std::map<std::string, std::vector<std::string>> allowed;  // The last is the newest.
  node_.Start();
  for (const char* name : {"a", "b", "c"}) {
    Write(name, name, true);
    allowed[name] = {name};
  }

  for (int round = 0; round < 12; ++round) {
    SCOPED_TRACE(fmt::format("seed {}, round {}", kSeed, round));
    // Elsewhere an upload may save any write in time; here the last one is certain to be lost.
    const bool worst = round % 4 == 3;
    if (worst || random() % 2 == 0) node_.StopUpkeep();
    std::string last;
    for (int step = 0; step < kSteps; ++step) {
      auto& [name, versions] =
          *std::next(allowed.begin(), static_cast<int>(random() % allowed.size()));
      last = name;
      const bool sync = random() % 3 == 0 && (!worst || step < kSteps - 1);
      const uint64_t longest = random() % 4 == 0 ? 2 * kMiB : 5000;
      const uint64_t size = 1 + (random() % longest);
      std::string bytes = RandomBytes(size, random());
      if (const uint64_t how = random() % 3; how == 0) {
        Write(name, bytes, sync);
      } else if (how == 1) {
        const std::string temporary = fmt::format("tmp-{}-{}", round, step);
        Write(temporary, bytes, sync);
        Rename(temporary, name);
        if (sync) Must(client().SyncDirectory(client().root()));
      } else {
        const auto file = Open(name);
        Must(file->Write(versions.back().size(), AsBytes(bytes)));
        Must(sync ? file->Sync() : file->Flush());
        bytes.insert(0, versions.back());
      }
      if (sync) versions.clear();
      versions.push_back(std::move(bytes));
    }

    const double commits_kept = worst ? 1.0 : static_cast<double>(random() % 3) / 2;
    const double bytes_lost = worst || random() % 2 == 0 ? 1.0 : 0.3;
    FailAndRecover(commits_kept, bytes_lost);
    Persist();
    if (worst) {
      EXPECT_FALSE(Read(last) == allowed.at(last).back());
      EXPECT_THAT(Incidents(),
                  ::testing::Contains(::testing::Pair(pb::Incident::ROLLED_BACK, "/" + last)));
    }
    const Objects objects = InOrigin();
    for (auto& [name, versions] : allowed) {
      const std::string bytes = Read(name);
      ASSERT_TRUE(std::ranges::count(versions, bytes) > 0)
          << name << " has " << bytes.size() << " bytes";
      ASSERT_TRUE(objects.at(name) == bytes) << name;
      Must(Open(name)->Sync());
      versions = {bytes};
    }
  }
}

}  // namespace
}  // namespace pcache::testing
