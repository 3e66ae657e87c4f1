#include "master/transaction.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/trace.h"
#include "master/keys.h"
#include "proto/records.pb.h"

namespace pcache::master {
namespace {

// Long walks read each record once, so remembering them all would only cost memory.
constexpr size_t kMaxRememberedReads = 256;

constexpr Duration kFullStorePatience = 10s;

// What fills a quota is often history and free pages. Every master clears those when it must, since
// a full store takes no leader's record either. An attempt that was applied after all makes the
// next a conflict, or changes nothing.
Result<Revision> ApplyWhenThereIsRoom(store::Store& store, const store::Commit& commit) {
  for (const Instant deadline = Now() + kFullStorePatience;;) {
    Result<Revision> applied = store.Apply(commit);
    if (!Is(applied, Code::kNoSpace) || Now() > deadline ||
        store.Measure().value_or(store::Usage()).quota_bytes == 0 || !store.Maintain()) {
      return applied;
    }
    PCACHE_TRY(SleepFor(100ms));
  }
}

}  // namespace

Result<Transaction> Transaction::Begin(store::Store& store) {
  const InHop hop(Hop::kStore);
  return Transaction(store, PCACHE_TRY(store.Read()));
}

Result<Transaction> Transaction::BeginToWrite(store::Store& store) {
  std::unique_ptr<store::Snapshot> guess = store.Guess();
  if (!guess) return Begin(store);
  Transaction txn(store, std::move(guess));
  txn.guessing_ = true;
  return txn;
}

Result<std::optional<std::string>> Transaction::GetValue(const std::string& key, Depend depend) {
  if (const auto written = writes_.find(key); written != writes_.end()) return written->second;
  auto read = reads_.find(key);
  if (read == reads_.end()) {
    if (reads_.size() >= kMaxRememberedReads) reads_.clear();
    const InHop hop(Hop::kStore);
    read = reads_.emplace(key, PCACHE_TRY(snapshot_->Get(key))).first;
  }
  const std::optional<store::Record>& record = read->second;
  // One past the limit is enough for the store to refuse the commit.
  if (depend == Depend::kYes && dependencies_.size() <= store::kMaxCommitOperations) {
    dependencies_.emplace(key, record ? record->revision : 0);
  }
  if (!record) return std::nullopt;
  return record->value;
}

Result<bool> Transaction::Has(const std::string& key, Depend depend) {
  return PCACHE_TRY(GetValue(key, depend)).has_value();
}

Result<int64_t> Transaction::GetNumber(const std::string& key, Depend depend) {
  const auto number = PCACHE_TRY(Get<pb::Number>(key, depend));
  return number ? number->value() : 0;
}

Result<Revision> Transaction::RevisionOf(const std::string& key) {
  const auto record = PCACHE_TRY(snapshot_->Get(key));
  const Revision revision = record ? record->revision : 0;
  dependencies_.emplace(key, revision);
  return revision;
}

Result<std::vector<store::Record>> Transaction::Scan(const std::string& prefix, size_t limit,
                                                     const std::string& from) {
  const InHop hop(Hop::kStore);
  return snapshot_->Scan(std::max(prefix, from), store::PrefixEnd(prefix), limit);
}

Result<bool> Transaction::HasAny(const std::string& prefix) {
  return !PCACHE_TRY(Scan(prefix, 1)).empty();
}

Status Transaction::ForEach(const std::string& prefix, const Visitor& visit, std::string from) {
  // Many walks stop at once, so batches start small.
  for (size_t batch = 4;; batch = std::min<size_t>(batch * 4, 256)) {
    const std::vector<store::Record> records = PCACHE_TRY(Scan(prefix, batch, from));
    for (const store::Record& record : records) {
      if (!PCACHE_TRY(visit(record))) return {};
    }
    if (records.size() < batch) return {};
    from = keys::After(records.back().key);
  }
}

void Transaction::ForbidWrites(const std::string& prefix) {
  ranges_.push_back({prefix, store::PrefixEnd(prefix), revision()});
}

void Transaction::Put(const std::string& key, const rpc::Message& value) {
  Put(key, value.SerializeAsString());
}

void Transaction::Put(const std::string& key, std::string value) {
  written_bytes_ += key.size() + value.size();
  writes_[key] = std::move(value);
}

void Transaction::PutNumber(const std::string& key, int64_t value) {
  pb::Number number;
  number.set_value(value);
  Put(key, number);
}

void Transaction::Delete(const std::string& key) { writes_[key] = std::nullopt; }

bool Transaction::half_full() const {
  return std::max(writes_.size(), dependencies_.size() + ranges_.size()) >=
             store::kMaxCommitOperations / 2 ||
         written_bytes_ >= store::kMaxCommitBytes / 4;
}

Result<Revision> Transaction::Commit() {
  if (writes_.empty()) return revision();
  store::Commit commit{.guessed_at = guessing_ ? revision() : 0};
  for (const auto& [key, revision] : dependencies_) commit.keys.push_back({key, revision});
  commit.ranges = std::move(ranges_);
  for (auto& [key, value] : writes_) commit.mutations.push_back({key, std::move(value)});
  const InHop hop(Hop::kStore);
  return ApplyWhenThereIsRoom(*store_, commit);
}

Status DeleteAll(store::Store& store, const std::string& prefix) {
  for (std::string from;;) {
    Transaction txn = PCACHE_TRY(Transaction::Begin(store));
    const auto records = PCACHE_TRY(txn.Scan(prefix, store::kMaxCommitOperations, from));
    if (records.empty()) return {};
    for (const store::Record& record : records) txn.Delete(record.key);
    PCACHE_TRY(txn.Commit());
    from = records.back().key;
  }
}

}  // namespace pcache::master
