// What the master answers when a transaction's first attempt does not count.

#include "master/keys.h"
#include "node/scenario.h"

namespace pcache::testing {
namespace {

// A real store that guesses when told to, and lets a test act before a row is written.
class StagedStore final : public store::Store {
 public:
  // The next guess will be the store as it is now.
  void FallBehind() {
    const std::scoped_lock lock(mutex_);
    guess_ = Must(inner_->Read());
    offering_ = false;
  }
  void Offer(Code refusal = Code::kConflict) {
    const std::scoped_lock lock(mutex_);
    offering_ = true;
    refusal_ = refusal;
  }
  [[nodiscard]] bool WasTaken() {
    const std::scoped_lock lock(mutex_);
    return guess_ == nullptr;
  }
  void BeforeNextRow(std::function<void()> act) {
    const std::scoped_lock lock(mutex_);
    before_row_ = std::move(act);
  }

  std::unique_ptr<store::Snapshot> Guess() override {
    const std::scoped_lock lock(mutex_);
    return offering_ ? std::move(guess_) : nullptr;
  }

  Result<Revision> Apply(const store::Commit& commit) override {
    if (commit.guessed_at != 0) return Fail(refusal_.load(), "every guess here is wrong");
    if (std::ranges::any_of(commit.mutations, [](const auto& each) {
          return master::keys::TableOf(each.key) == master::keys::Table::kEntry;
        })) {
      std::unique_lock lock(mutex_);
      const auto act = std::exchange(before_row_, nullptr);
      lock.unlock();
      if (act) act();
    }
    return inner_->Apply(commit);
  }

  Result<std::unique_ptr<store::Snapshot>> Read() override { return inner_->Read(); }
  Status Sync() override { return inner_->Sync(); }
  Result<store::Changes> WatchPrefix(std::string_view prefix, Revision after, size_t limit,
                                     Duration wait) override {
    return inner_->WatchPrefix(prefix, after, limit, wait);
  }

 private:
  TempDir directory_;
  const std::unique_ptr<store::Store> inner_ =
      Must(store::OpenRocksStore(directory_.path(), 16 * kMiB));
  std::atomic<Code> refusal_ = Code::kConflict;
  std::mutex mutex_;  // Guards the rest.
  std::unique_ptr<store::Snapshot> guess_;
  bool offering_ = false;
  std::function<void()> before_row_;
};

class Transactions : public Scenario {
 protected:
  Transactions() {
    node_.store = std::make_unique<StagedStore>();
    node_.Start();
    MakeDirectory("d");
  }

  StagedStore& store() { return dynamic_cast<StagedStore&>(*node_.store); }
};

TEST_F(Transactions, AWrongGuessNeitherRefusesNorAllows) {
  const client::NodeRef directory = At("d");
  const auto make = [&] { return client().Create(directory, "new", Usual(S_IFDIR)); };
  store().FallBehind();
  Must(make());
  store().Offer();
  EXPECT_TRUE(FailsWith(make(), Code::kExists));
  EXPECT_TRUE(store().WasTaken());

  store().FallBehind();
  Rename("d/new", "d/old");
  store().Offer();
  Must(make());
  EXPECT_TRUE(store().WasTaken());
}

TEST_F(Transactions, AGuessThatFindsNoRoomIsTriedAgainAfterARead) {
  const client::NodeRef directory = At("d");
  store().FallBehind();
  store().Offer(Code::kNoSpace);
  Must(client().Create(directory, "new", Usual(S_IFDIR)));
  EXPECT_TRUE(store().WasTaken());
}

TEST_F(Transactions, ARequestThatLosesToItsOwnRepeatAnswersWithWhatTheRepeatMade) {
  pb::CreateRequest request;
  request.mutable_caller()->set_lease(node_.client().lease());
  request.mutable_caller()->set_slot(1000);
  request.mutable_caller()->set_sequence(1);
  request.mutable_directory()->set_ino(At("d").ino);
  request.set_name("f");
  request.mutable_traits()->set_mode(S_IFREG | 0644);
  const auto create = [&] { return Must(node_.dispatcher().Call(rpc::kCreate, request)); };

  Ino made = 0;
  store().BeforeNextRow([&] { made = create().node().inode().ino(); });
  const Ino answered = create().node().inode().ino();
  EXPECT_EQ(made, At("d/f").ino);
  EXPECT_EQ(answered, made);
}

}  // namespace
}  // namespace pcache::testing
