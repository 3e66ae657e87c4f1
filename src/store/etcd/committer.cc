#include "store/etcd/committer.h"

#include "base/cancel.h"
#include "base/hash.h"

namespace pcache::store::etcd {
namespace {

// After this many tries a commit goes alone, so that others' races cannot starve it.
constexpr int kSharedTries = 3;
// How many commits that cannot join a batch are looked past.
constexpr size_t kMostCommitsSkipped = 32;
// About as many of the masters' commits as fit in one transaction.
constexpr size_t kFullBatch = 16;
constexpr Duration kLongestLinger = 10ms;
// A wrong guess wastes a transaction, so masters that take turns must seldom make one.
constexpr size_t kStreakBeforeGuessing = 8;
constexpr Duration kLongestPauseInStreak = 50ms;

std::unexpected<Error> Overtaken() {
  return Fail(Code::kConflict, "another master wrote during the transaction");
}

}  // namespace

// Lives on its caller's stack. Outside the queue it belongs to the thread, until it is done.
struct Committer::Waiter {
  const Commit& commit;
  const bool alone;
  const Instant arrived = Now();
  bool done = false;
  Verdict verdict;
  std::condition_variable finished;
};

Committer::Committer(Client& client, const Layout& layout, RocksTable& table, Mirror& mirror,
                     Barrier& barrier)
    : client_(client),
      layout_(layout),
      table_(table),
      mirror_(mirror),
      barrier_(barrier),
      thread_("etcd-commit", [this] { return Drain(); }) {}

Result<Revision> Committer::Apply(const Commit& commit) {
  for (int tries = 0;; ++tries) {
    if (Verdict verdict = Submit(commit, tries >= kSharedTries)) return *std::move(verdict);
    // The mirror may have been behind, so only now can it fail the commit.
    PCACHE_TRY(barrier_.Pass());
    PCACHE_TRY(table_.Check(commit));
  }
}

std::unique_ptr<Snapshot> Committer::Guess() {
  const std::scoped_lock lock(mutex_);
  if (streak_.sending || streak_.length < kStreakBeforeGuessing ||
      Now() - streak_.extended > kLongestPauseInStreak) {
    return nullptr;
  }
  // A commit joins the streak before it returns, so this has all of ours that have returned.
  std::unique_ptr<Snapshot> snapshot = table_.Read();
  return snapshot->revision() == streak_.last ? std::move(snapshot) : nullptr;
}

Committer::Verdict Committer::Submit(const Commit& commit, bool alone) {
  Waiter waiter{commit, alone};
  std::unique_lock lock(mutex_);
  queue_.push_back(&waiter);
  if (queue_.size() == 1) thread_.Wake();
  if (queue_.size() == expected_) gathered_.notify_one();
  while (!waiter.finished.wait_for(lock, kCancelPollInterval, [&] { return waiter.done; })) {
    if (Cancelled() && std::erase(queue_, &waiter) != 0) {
      return Fail(Code::kInterrupted, "interrupted");
    }
  }
  return std::move(waiter.verdict);
}

Duration Committer::Drain() {
  for (;;) {
    Batch batch;
    Waiters waiters = TakeBatch(batch);
    if (waiters.empty()) return 1h;

    const Instant began = Now();
    Result<Revision> outcome = SendInStreak(waiters, batch.Merged());
    if (Is(outcome, Code::kConflict)) outcome = SendWithConditions(waiters);
    if (waiters.empty()) continue;
    // Otherwise a commit that lost to this transaction would spoil the next one for all.
    if (outcome) mirror_.AwaitBriefly(*outcome);
    // Some of them may be innocent, or only delete.
    const bool unsettled =
        waiters.size() > 1 && (Is(outcome, Code::kConflict) || Is(outcome, Code::kNoSpace));
    ExpectBack(waiters.size(), Now() - began);
    Finish(waiters, unsettled ? Verdict() : Verdict(outcome));
  }
}

// Busy callers come straight back. Without waiting for them, they would split into groups that take
// turns, and most of a transaction's cost is the same whatever its size.
void Committer::ExpectBack(size_t callers, Duration round_trip) {
  const std::scoped_lock lock(mutex_);
  expected_ = std::min(callers + queue_.size(), kFullBatch);
  linger_until_ = Now() + std::min(round_trip, kLongestLinger);
}

Committer::Waiters Committer::TakeBatch(Batch& batch) {
  std::unique_lock lock(mutex_);
  gathered_.wait_until(lock, linger_until_, [&] { return queue_.size() >= expected_; });
  Waiters taken;
  for (size_t next = 0; next < std::min(queue_.size(), kMostCommitsSkipped);) {
    Waiter* waiter = queue_[next];
    if ((waiter->alone && !taken.empty()) || !batch.TryAdd(waiter->commit)) {
      ++next;
      continue;
    }
    taken.push_back(waiter);
    queue_.erase(queue_.begin() + static_cast<ptrdiff_t>(next));
    if (waiter->alone) break;
  }
  return taken;
}

Commit Committer::SendBack(Waiters& waiters, const Verdict& verdict,
                           const std::function<bool(const Commit&)>& unfit) {
  Batch batch;
  for (Waiter* waiter : std::exchange(waiters, {})) {
    if (unfit(waiter->commit)) {
      Finish({waiter}, verdict);
    } else {
      PCACHE_CHECK(batch.TryAdd(waiter->commit));  // They fitted together before.
      waiters.push_back(waiter);
    }
  }
  return batch.Merged();
}

// Fails with kConflict, having applied nothing, unless the store is where the streak left it.
Result<Revision> Committer::SendInStreak(Waiters& waiters, Commit merged) {
  const auto predates_streak = [&](const Commit& commit) {
    return commit.guessed_at != 0 && commit.guessed_at < streak_.first;
  };
  if (std::ranges::any_of(waiters, predates_streak,
                          [](Waiter* each) -> auto& { return each->commit; })) {
    merged = SendBack(waiters, Overtaken(), predates_streak);
  }
  Result<Revision> holds_at = table_.Check(merged);
  if (!holds_at && !waiters.front()->alone) {
    merged = SendBack(waiters, Verdict(), [&](const Commit& each) { return !table_.Check(each); });
    holds_at = table_.Check(merged);
  }
  if (waiters.empty() || !holds_at || *holds_at != streak_.last) return Overtaken();

  Result<Revision> outcome = Send(merged, streak_.last);
  const std::scoped_lock lock(mutex_);
  streak_ = outcome ? Streak{streak_.first, *outcome, streak_.length + 1, Now()} : Streak();
  return outcome;
}

Result<Revision> Committer::SendWithConditions(Waiters& waiters) {
  const Commit merged =
      SendBack(waiters, Overtaken(), [](const Commit& each) { return each.guessed_at != 0; });
  if (waiters.empty()) return Overtaken();
  Result<Revision> outcome = Send(merged, 0);
  const std::scoped_lock lock(mutex_);
  streak_ = outcome ? Streak{*outcome, *outcome, 1, Now()} : Streak();
  return outcome;
}

Result<Revision> Committer::Send(const Commit& commit, Revision holds_at) {
  PCACHE_TRY(mirror_.CheckIntact());
  {
    const std::scoped_lock lock(mutex_);
    streak_.sending = true;
  }
  const uint64_t nonce = Random64();
  const Revision created = mirror_.created();
  mirror_.LookFor(nonce);
  const Result<pb::TxnReply> reply =
      client_.Txn(holds_at != 0 ? layout_.EncodeAt(holds_at, commit, created, nonce)
                                : layout_.Encode(commit, created, nonce));
  if (reply && reply->succeeded()) return reply->header().revision();
  if (reply) return Fail(Code::kConflict, "a key changed during the transaction");

  // etcd applies the transaction that takes it past its quota, yet reports it as refused.
  const bool full = Is(reply, Code::kNoSpace);
  const bool caught_up = full && barrier_.Pass();
  const std::optional<Revision> sighting = mirror_.Sighting();
  if (sighting.value_or(0) != 0) return *sighting;
  if (!full) return std::unexpected(reply.error());
  if (!caught_up || !sighting) {
    return Fail(Code::kUnreachable, "etcd is full, and did not say whether it took the change");
  }
  return Fail(Code::kNoSpace,
              "etcd is full; if compaction does not make room, delete files or raise its "
              "--quota-backend-bytes");
}

void Committer::Finish(const Waiters& waiters, const Verdict& verdict) {
  const std::scoped_lock lock(mutex_);
  const auto finish = [&](Waiter* waiter) {
    waiter->verdict = verdict;
    waiter->done = true;
    waiter->finished.notify_one();
  };
  std::ranges::for_each(waiters, finish);
  if (!verdict || !Is(*verdict, Code::kUnreachable)) return;

  // Otherwise each batch in the queue would add its own timeout to the wait of the next.
  const Instant long_ago = Now() - client_.attempt();
  std::erase_if(queue_, [&](Waiter* waiter) {
    if (waiter->arrived > long_ago) return false;
    finish(waiter);
    return true;
  });
}

}  // namespace pcache::store::etcd
