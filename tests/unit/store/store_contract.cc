#include "store/store_contract.h"

#include <future>
#include <thread>

#include "base/cancel.h"
#include "support/results.h"

namespace pcache::store {

using ::testing::ElementsAre;
using testing::FailsWith;
using ::testing::IsEmpty;
using testing::Must;

namespace {

template <typename Item>
std::vector<std::string> KeysOf(const std::vector<Item>& items) {
  std::vector<std::string> keys;
  keys.reserve(items.size());
  for (const Item& item : items) keys.push_back(item.key);
  return keys;
}

}  // namespace

Revision StoreContract::Put(const std::string& key, const std::string& value) {
  return Must(store().Apply({.mutations = {{key, value}}}));
}

Revision StoreContract::Delete(const std::string& key) {
  return Must(store().Apply({.mutations = {{key, std::nullopt}}}));
}

std::optional<Record> StoreContract::Get(const std::string& key) {
  return Must(Must(store().Read())->Get(key));
}

TEST_P(StoreContract, ARecordCarriesTheRevisionThatWroteIt) {
  const Revision first = Put("a", "");
  const Revision second = Put("b", std::string("\0\xff", 2));
  EXPECT_GT(second, first);
  EXPECT_EQ(Get("a").value().revision, first);
  EXPECT_EQ(Get("a").value().value, "");
  EXPECT_EQ(Get("b").value().value, std::string("\0\xff", 2));
  EXPECT_FALSE(Get("c"));
  EXPECT_EQ(Must(store().Read())->revision(), second);
}

TEST_P(StoreContract, ASnapshotIgnoresLaterCommits) {
  Put("a", "old");
  Put("b", "old");
  const auto snapshot = Must(store().Read());
  Put("a", "new");
  Delete("b");
  Put("c", "new");
  EXPECT_EQ(Must(snapshot->Get("a")).value().value, "old");
  EXPECT_THAT(KeysOf(Must(snapshot->Scan("a", "z", 10))), ElementsAre("a", "b"));
}

TEST_P(StoreContract, ScansAreHalfOpenLimitedAndInByteOrder) {
  for (const char* key : {"p\xff", "p", "p\x01", "pa", "q", "o"}) Put(key, "v");
  const auto snapshot = Must(store().Read());
  EXPECT_THAT(KeysOf(Must(snapshot->Scan("p", PrefixEnd("p"), 10))),
              ElementsAre("p", "p\x01", "pa", "p\xff"));
  EXPECT_THAT(KeysOf(Must(snapshot->Scan("", "\xff", 2))), ElementsAre("o", "p"));
  EXPECT_THAT(Must(snapshot->Scan("p", "q", 0)), IsEmpty());
  EXPECT_THAT(Must(snapshot->Scan("q", "p", 10)), IsEmpty());
}

TEST_P(StoreContract, AFailedKeyConditionAppliesNothing) {
  const Revision old = Put("a", "1");
  const Revision current = Put("a", "2");
  const auto attempt = [&](const char* key, Revision revision) {
    return store().Apply({.keys = {{key, revision}}, .mutations = {{"x", "v"}, {"y", "v"}}});
  };
  EXPECT_TRUE(FailsWith(attempt("a", old), Code::kConflict));
  EXPECT_TRUE(FailsWith(attempt("a", 0), Code::kConflict));
  EXPECT_TRUE(FailsWith(attempt("missing", current), Code::kConflict));
  EXPECT_FALSE(Get("x"));
  EXPECT_EQ(Must(store().Read())->revision(), current);

  Must(attempt("missing", 0));
  const Revision applied = Must(attempt("a", current));
  EXPECT_EQ(Get("x").value().revision, applied);
  EXPECT_EQ(Get("y").value().revision, applied);
}

TEST_P(StoreContract, ARangeConditionNoticesWritesButNotDeletions) {
  const Revision seen = Put("dir/a", "v");
  const Commit guarded{.ranges = {{"dir/", "dir0", seen}}, .mutations = {{"x", "v"}}};
  Put("dir0", "just past the end");
  Delete("dir/a");
  EXPECT_TRUE(store().Apply(guarded));
  Put("dir/", "at the beginning");
  EXPECT_TRUE(FailsWith(store().Apply(guarded), Code::kConflict));
  Reopen();
  EXPECT_TRUE(FailsWith(store().Apply(guarded), Code::kConflict));
  Delete("dir/");
  EXPECT_TRUE(store().Apply(guarded));
}

TEST_P(StoreContract, ACommitWithoutMutationsOnlyChecks) {
  const Revision revision = Put("a", "v");
  EXPECT_EQ(Must(store().Apply({.keys = {{"a", revision}}})), revision);
  EXPECT_TRUE(FailsWith(store().Apply({.keys = {{"a", 0}}}), Code::kConflict));
}

TEST_P(StoreContract, CommitsPastTheLimitsAreRefused) {
  Commit widest;
  for (size_t i = 0; i < kMaxCommitOperations; ++i) {
    widest.keys.push_back({std::to_string(i), 0});
    widest.mutations.push_back({std::to_string(i), "v"});
  }
  Commit more_mutations = widest;
  more_mutations.mutations.push_back({"extra", "v"});
  Commit more_conditions = widest;
  more_conditions.ranges.push_back({"a", "b", 1});
  EXPECT_TRUE(FailsWith(store().Apply(more_mutations), Code::kTooLarge));
  EXPECT_TRUE(FailsWith(store().Apply(more_conditions), Code::kTooLarge));
  EXPECT_TRUE(store().Apply(widest));

  const std::string largest(kMaxCommitBytes - 1, 'v');
  EXPECT_TRUE(FailsWith(store().Apply({.mutations = {{"kk", largest}}}), Code::kTooLarge));
  EXPECT_TRUE(store().Apply({.mutations = {{"k", largest}}}));
  EXPECT_TRUE(FailsWith(store().Apply({.mutations = {{"k", "1"}, {"k", "2"}}}), Code::kInvalid));
  EXPECT_TRUE(FailsWith(store().Apply({.mutations = {{"", "1"}}}), Code::kInvalid));
}

TEST_P(StoreContract, ACommitAtAllTheLimitsAtOnceFits) {
  static constexpr size_t kKeyBytes = kMaxCommitBytes / kMaxCommitOperations / 4;
  Commit commit;
  for (size_t i = 0; i < kMaxCommitOperations; ++i) {
    std::string key = BigEndian(i);
    key.resize(kKeyBytes, 'k');
    commit.ranges.push_back({key, PrefixEnd(key), 1});
    commit.mutations.push_back({key, std::nullopt});
  }
  Must(store().Apply(commit));
}

TEST_P(StoreContract, OddConditionsMeanTheSameEverywhere) {
  const Revision revision = Put("k", "v");
  const auto attempt = [&](Commit commit) {
    commit.mutations = {{"x", "v"}};
    return store().Apply(commit);
  };
  EXPECT_TRUE(attempt({.keys = {{"", 0}}}));
  EXPECT_TRUE(attempt({.ranges = {{"k", "k", 0}, {"k", "", 0}, {"a", "b", 0}}}));
  EXPECT_TRUE(attempt({.ranges = {{"", "l", revision}, {"", "\xff", ~Revision{0}}}}));
  EXPECT_TRUE(FailsWith(attempt({.ranges = {{"", "l", revision - 1}}}), Code::kConflict));
  EXPECT_TRUE(FailsWith(attempt({.keys = {{"k", revision}, {"k", 0}}}), Code::kConflict));
  EXPECT_TRUE(FailsWith(attempt({.keys = {{"k", ~Revision{0}}}}), Code::kConflict));
}

TEST_P(StoreContract, DeletingAnAbsentKeyIsAChange) {
  const Revision start = Must(store().Read())->revision();
  const Revision deleted = Delete("never there");
  const Changes changes = Must(store().Watch(start, 10, 0s));
  EXPECT_THAT(KeysOf(changes.keys), ElementsAre("never there"));
  EXPECT_EQ(changes.through, deleted);
}

TEST_P(StoreContract, RevisionsAndRecordsSurviveReopening) {
  const Revision written = Put("kept", "v");
  Put("gone", "v");
  const Revision last = Delete("gone");
  Must(store().Sync());
  Reopen();
  EXPECT_EQ(Get("kept").value().revision, written);
  EXPECT_FALSE(Get("gone"));
  EXPECT_THAT(Must(store().Watch(last, 10, 0s)).keys, IsEmpty());
  EXPECT_GT(Put("next", "v"), last);
}

TEST_P(StoreContract, WatchPagesInWholeCommits) {
  const Revision start = Must(store().Read())->revision();
  const Revision wide = Must(store().Apply({.mutations = {{"a", ""}, {"b", ""}, {"c", ""}}}));
  const Revision last = Delete("a");

  const Changes first = Must(store().Watch(start, 2, 0s));
  EXPECT_THAT(KeysOf(first.keys), ElementsAre("a", "b", "c"));
  EXPECT_EQ(first.through, wide);
  EXPECT_TRUE(first.more);
  const Changes second = Must(store().Watch(first.through, 2, 0s));
  EXPECT_THAT(KeysOf(second.keys), ElementsAre("a"));
  EXPECT_EQ(second.through, last);
  EXPECT_FALSE(second.more);
  EXPECT_TRUE(FailsWith(store().Watch(last + 1, 2, 0s), Code::kStale));
}

TEST_P(StoreContract, WatchWaitsForACommitATimeoutOrCancellation) {
  const Revision start = Put("a", "v");
  const Changes quiet = Must(store().Watch(start, 10, 5ms));
  EXPECT_THAT(quiet.keys, IsEmpty());
  EXPECT_EQ(quiet.through, start);
  {
    const CancelScope scope([] { return true; });
    EXPECT_TRUE(FailsWith(store().Watch(start, 10, 1h), Code::kInterrupted));
  }
  auto waiting = std::async(std::launch::async, [&] { return store().Watch(start, 10, 1h); });
  EXPECT_EQ(waiting.wait_for(20ms), std::future_status::timeout);
  Put("b", "v");
  EXPECT_THAT(KeysOf(Must(waiting.get()).keys), ElementsAre("b"));
}

TEST_P(StoreContract, RacingTransactionsLoseNoUpdate) {
  static constexpr int kThreads = 4;
  static constexpr int kIncrements = 100;
  Put("count", "0");
  const auto increment = [&] {
    for (int done = 0; done < kIncrements;) {
      const auto snapshot = Must(store().Read());
      EXPECT_TRUE(store().Watch(snapshot->revision(), 1, 0s));
      const Record count = Must(snapshot->Get("count")).value();
      const auto applied =
          store().Apply({.keys = {{"count", count.revision}},
                         .mutations = {{"count", std::to_string(std::stoi(count.value) + 1)}}});
      ASSERT_TRUE(applied || Is(applied, Code::kConflict));
      if (applied && ++done % 25 == 0) Must(store().Sync());
    }
  };
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) thread = std::jthread(increment);
  threads.clear();
  EXPECT_EQ(Get("count").value().value, std::to_string(kThreads * kIncrements));
}

}  // namespace pcache::store
