// Store::Guess, which lets a busy writer skip the read that proves its copy of etcd current.

#include "base/hash.h"
#include "base/text.h"
#include "store/etcd_cluster.h"
#include "store/prefixed_store.h"
#include "store/rebased_store.h"
#include "support/results.h"

namespace pcache::store {
namespace {

using testing::EtcdCluster;
using testing::EtcdProcess;
using testing::FailsWith;
using testing::Must;

std::string NewUrlForGuessing() {
  return EtcdCluster::Shared().Url(fmt::format("guess/{:016x}", Random64()));
}

std::unique_ptr<Snapshot> WriteUntilItGuesses(Store& store) {
  for (int written = 0; written < 2000; ++written) {
    const Revision revision = Must(store.Apply({.mutations = {{"busy", std::to_string(written)}}}));
    if (std::unique_ptr<Snapshot> guess = store.Guess()) {
      EXPECT_EQ(guess->revision(), revision);
      EXPECT_EQ(Must(guess->Get("busy")).value_or(Record()).value, std::to_string(written));
      return guess;
    }
  }
  throw std::runtime_error("it never guessed");
}

Result<Revision> PutOnGuess(Store& store, const Snapshot& guess) {
  return store.Apply({.mutations = {{"guessed", "yes"}}, .guessed_at = guess.revision()});
}

TEST(EtcdGuess, HoldsWhileOnlyThisProcessWrites) {
  PCACHE_REQUIRE_ETCD();
  const EtcdProcess alone(NewUrlForGuessing());
  EXPECT_EQ(alone->Guess(), nullptr);
  const auto guess = WriteUntilItGuesses(*alone);
  alone.Put("meanwhile", "ours");
  Must(PutOnGuess(*alone, *guess));
  EXPECT_EQ(alone.Get("guessed"), "yes");
}

TEST(EtcdGuess, FailsOnceAnotherProcessHasWrittenAnything) {
  PCACHE_REQUIRE_ETCD();
  const std::string url = NewUrlForGuessing();
  const EtcdProcess ours(url);
  const EtcdProcess theirs(url);
  for (const bool recovers : {false, true}) {
    const auto guess = WriteUntilItGuesses(*ours);
    theirs.Put("unrelated", "theirs");
    if (recovers) WriteUntilItGuesses(*ours);
    EXPECT_TRUE(FailsWith(PutOnGuess(*ours, *guess), Code::kConflict));
    EXPECT_EQ(theirs.Get("guessed"), "(none)");
  }
}

TEST(EtcdGuess, PassesThroughViews) {
  PCACHE_REQUIRE_ETCD();
  const std::string url = NewUrlForGuessing();
  const testing::TempDir scratch;
  const std::shared_ptr<Store> whole =
      Must(OpenEtcdStore({.url = url, .scratch_directory = scratch.path(), .patience = 20s}));
  Must(FinishRestore(*whole, 1000));
  const auto view = NewPrefixedStore(Must(Rebased(whole)), "view/");
  Must(PutOnGuess(*view, *WriteUntilItGuesses(*view)));

  const auto guess = WriteUntilItGuesses(*view);
  EtcdProcess(url).Put("unrelated", "theirs");
  WriteUntilItGuesses(*view);
  EXPECT_TRUE(FailsWith(PutOnGuess(*view, *guess), Code::kConflict));
}

// The copier reads without a condition, so only the guess keeps it from copying an old count.
TEST(EtcdGuess, ACommitThatSucceedsSawEveryCommitThatHadReturned) {
  PCACHE_REQUIRE_ETCD();
  const std::string url = NewUrlForGuessing();
  const EtcdProcess copier(url);
  const EtcdProcess counter(url);
  std::atomic<uint64_t> counted = 0;
  const std::jthread counting([&](const std::stop_token& stop) {
    for (uint64_t count = 1; !stop.stop_requested(); ++count) {
      const Revision revision = counter.Put("count", BigEndian(count));
      counted = count;
      // So that the copier gets far enough ahead to guess, however slow the machine.
      while (!stop.stop_requested() && Must(counter->Read())->revision() < revision + 12) {
      }
    }
  });
  for (int confirmed = 0; confirmed < 100 || counted < 10;) {
    const uint64_t returned = counted;
    const std::unique_ptr<Snapshot> guess = copier->Guess();
    if (!guess) {
      copier.Put("busy", "");
    } else if (PutOnGuess(*copier, *guess)) {
      ++confirmed;
      const auto seen = Must(guess->Get("count"));
      ASSERT_GE(seen ? FromBigEndian(seen->value) : 0, returned);
    }
  }
}

}  // namespace
}  // namespace pcache::store
