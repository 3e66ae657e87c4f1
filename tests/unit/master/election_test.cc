#include "master/cluster/election.h"

#include "master/cluster/registry.h"
#include "master/keys.h"
#include "store/rocks_store.h"
#include "support/results.h"
#include "support/scratch.h"

namespace pcache::testing {
namespace {

// A store as one master reaches it, until it is cut off.
class SeverableStore final : public store::Store {
 public:
  explicit SeverableStore(store::Store& inner) : inner_(inner) {}

  Result<std::unique_ptr<store::Snapshot>> Read() override {
    if (severed) return Fail(Code::kUnreachable, "cut off");
    return inner_.Read();
  }
  Result<Revision> Apply(const store::Commit& commit) override { return inner_.Apply(commit); }
  Status Sync() override { return inner_.Sync(); }
  Result<store::Changes> WatchPrefix(std::string_view prefix, Revision after, size_t limit,
                                     Duration wait) override {
    return inner_.WatchPrefix(prefix, after, limit, wait);
  }

  std::atomic<bool> severed = false;

 private:
  store::Store& inner_;
};

struct Contender {
  Contender(store::Store& shared, uint64_t id) : store(shared) {
    const auto lead = [this](LeaseId won) {
      term = won;
      return std::shared_ptr<void>(this, [this](void* /*self*/) { term = 0; });
    };
    election.emplace(store, id, lead, leading);
  }

  SeverableStore store;
  std::atomic<bool> leading = false;
  std::atomic<LeaseId> term = 0;  // While its duties run.
  std::optional<master::Election> election;
};

class Elections : public ::testing::Test {
 protected:
  bool Stored(const std::string& key) { return Must(Must(store_->Read())->Get(key)).has_value(); }

  TempDir directory_;
  const std::unique_ptr<store::Store> store_ = Must(store::OpenRocksStore(directory_.path(), kMiB));
};

TEST_F(Elections, ALeaderThatIsCutOffIsReplacedAndFenced) {
  Contender first(*store_, 1);
  ASSERT_TRUE(Eventually([&] { return first.term != 0; }));
  const LeaseId old_term = first.term;
  const Contender second(*store_, 2);

  first.store.severed = true;
  ASSERT_TRUE(Eventually([&] { return second.term != 0; }));
  EXPECT_FALSE(Stored(master::keys::Lease(old_term)));
  EXPECT_TRUE(Stored(master::keys::Lease(second.term)));

  first.store.severed = false;
  EXPECT_TRUE(Eventually([&] { return first.term == 0 && !first.leading; }));
  EXPECT_TRUE(second.leading);
}

TEST_F(Elections, AGracefulStopLeavesTheSeatEmptyAtOnce) {
  Contender only(*store_, 1);
  ASSERT_TRUE(Eventually([&] { return only.term != 0; }));
  only.election.reset();
  EXPECT_EQ(only.term, 0);
  EXPECT_FALSE(Stored(master::registry_keys::kLeader));
}

}  // namespace
}  // namespace pcache::testing
