#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/text.h"
#include "rpc/channel.h"
#include "store/store.h"

namespace pcache::master {

template <typename T>
[[nodiscard]] Result<T> Parse(std::string_view key, std::string_view value) {
  T message;
  if (!message.ParseFromArray(value.data(), static_cast<int>(value.size()))) {
    return Fail(Code::kCorrupt, "the store's record {} is damaged", Hex(key));
  }
  return message;
}

// One optimistic transaction: reads from a snapshot, buffers writes, and commits only if what it
// depended on is unchanged. For one thread.
class Transaction {
 public:
  enum class Depend : bool { kNo, kYes };

  [[nodiscard]] static Result<Transaction> Begin(store::Store& store);
  // Begins with a guess, if the store offers one. Then only a commit that has writes, and succeeds,
  // shows that the reads were current.
  [[nodiscard]] static Result<Transaction> BeginToWrite(store::Store& store);

  [[nodiscard]] bool guessing() const { return guessing_; }
  [[nodiscard]] Revision revision() const { return snapshot_->revision(); }

  // Get and Has see this transaction's own writes.
  template <typename T>
  [[nodiscard]] Result<std::optional<T>> Get(const std::string& key, Depend depend = Depend::kYes) {
    const std::optional<std::string> value = PCACHE_TRY(GetValue(key, depend));
    if (!value) return std::nullopt;
    return PCACHE_TRY(Parse<T>(key, *value));
  }
  [[nodiscard]] Result<bool> Has(const std::string& key, Depend depend = Depend::kYes);
  // 0 if there is none.
  [[nodiscard]] Result<int64_t> GetNumber(const std::string& key, Depend depend = Depend::kNo);
  // When the snapshot's record was written; 0 if there is none.
  [[nodiscard]] Result<Revision> RevisionOf(const std::string& key);

  // Scans see only the snapshot, and depend on nothing: see ForbidWrites.
  [[nodiscard]] Result<std::vector<store::Record>> Scan(const std::string& prefix, size_t limit,
                                                        const std::string& from = {});
  [[nodiscard]] Result<bool> HasAny(const std::string& prefix);
  // Visits records in order for as long as `visit` returns true.
  using Visitor = std::function<Result<bool>(const store::Record&)>;
  [[nodiscard]] Status ForEach(const std::string& prefix, const Visitor& visit,
                               std::string from = {});

  // Makes the commit fail if anyone has written a key with this prefix since the snapshot.
  void ForbidWrites(const std::string& prefix);

  void Put(const std::string& key, const rpc::Message& value);
  void Put(const std::string& key, std::string value = {});
  void PutNumber(const std::string& key, int64_t value);
  void Delete(const std::string& key);

  [[nodiscard]] bool has_writes() const { return !writes_.empty(); }
  // Whether a batch should stop here, to leave room for one more item of ordinary size.
  [[nodiscard]] bool half_full() const;

  // Returns the revision at which the result holds. Fails with kConflict if it lost a race.
  [[nodiscard]] Result<Revision> Commit();

 private:
  Transaction(store::Store& store, std::unique_ptr<store::Snapshot> snapshot)
      : store_(&store), snapshot_(std::move(snapshot)) {}

  Result<std::optional<std::string>> GetValue(const std::string& key, Depend depend);

  store::Store* store_;
  std::unique_ptr<store::Snapshot> snapshot_;
  bool guessing_ = false;
  std::map<std::string, std::optional<store::Record>> reads_;
  std::map<std::string, Revision> dependencies_;
  std::vector<store::Commit::RangeCondition> ranges_;
  std::map<std::string, std::optional<std::string>> writes_;
  size_t written_bytes_ = 0;
};

// Deletes every record with this prefix, in as many commits as it takes.
[[nodiscard]] Status DeleteAll(store::Store& store, const std::string& prefix);

}  // namespace pcache::master
