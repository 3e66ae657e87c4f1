#include "store/prefixed_store.h"

#include <future>

#include "store/rocks_store.h"
#include "store/store_contract.h"
#include "support/results.h"
#include "support/scratch.h"

namespace pcache::store {
namespace {

using testing::Must;

// The view "m/", between neighbours that have keys.
class PrefixedRig final : public StoreRig {
 public:
  PrefixedRig() {
    Reopen();
    Must(whole_->Apply({.mutations = {{"m", "v"}, {"m.a", "v"}, {"m0", "v"}, {"a", "v"}}}));
  }

  Store& store() override { return *view_; }
  Store& whole() { return *whole_; }
  void Reopen() override {
    view_.reset();
    whole_.reset();
    whole_ = Must(OpenRocksStore(directory_.path(), 4 * kMiB));
    view_ = NewPrefixedStore(whole_, "m/");
  }

 private:
  testing::TempDir directory_;
  std::shared_ptr<Store> whole_;
  std::unique_ptr<Store> view_;
};

std::unique_ptr<StoreRig> NewPrefixedRig() { return std::make_unique<PrefixedRig>(); }

INSTANTIATE_TEST_SUITE_P(Prefixed, StoreContract, ::testing::Values(NewPrefixedRig));

TEST(PrefixedStore, SharesKeysAndRevisionsWithTheWhole) {
  PrefixedRig rig;
  const Revision revision = Must(rig.store().Apply({.mutations = {{"k", "mine"}}}));
  EXPECT_EQ(Must(Must(rig.whole().Read())->Get("m/k")).value().revision, revision);
  EXPECT_EQ(Must(Must(rig.store().Read())->Get("k")).value().key, "k");
}

TEST(PrefixedStore, AWatchPassesOverItsNeighboursChanges) {
  PrefixedRig rig;
  const Revision start = Must(rig.store().Read())->revision();
  auto waiting = std::async(std::launch::async, [&] { return rig.store().Watch(start, 1, 1h); });
  const Revision theirs = Must(rig.whole().Apply({.mutations = {{"n/k", "v"}}}));
  EXPECT_EQ(waiting.wait_for(20ms), std::future_status::timeout);

  const Changes quiet = Must(rig.store().Watch(start, 1, 0s));
  EXPECT_TRUE(quiet.keys.empty());
  EXPECT_EQ(quiet.through, theirs);
  EXPECT_FALSE(quiet.more);

  const Revision mine = Must(rig.store().Apply({.mutations = {{"k", "v"}}}));
  const Changes woken = Must(waiting.get());
  ASSERT_EQ(woken.keys.size(), 1);
  EXPECT_EQ(woken.keys[0].key, "k");
  EXPECT_EQ(woken.through, mine);
}

}  // namespace
}  // namespace pcache::store
