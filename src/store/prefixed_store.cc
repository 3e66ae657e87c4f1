#include "store/prefixed_store.h"

namespace pcache::store {
namespace {

class PrefixedSnapshot final : public Snapshot {
 public:
  PrefixedSnapshot(std::unique_ptr<Snapshot> whole, const std::string& prefix)
      : whole_(std::move(whole)), prefix_(prefix) {}

  [[nodiscard]] Revision revision() const override { return whole_->revision(); }

  Result<std::optional<Record>> Get(std::string_view key) override {
    std::optional<Record> record = PCACHE_TRY(whole_->Get(Outer(key)));
    if (record) record->key.erase(0, prefix_.size());
    return record;
  }

  Result<std::vector<Record>> Scan(std::string_view begin, std::string_view end,
                                   size_t limit) override {
    std::vector<Record> records = PCACHE_TRY(whole_->Scan(Outer(begin), Outer(end), limit));
    for (Record& record : records) record.key.erase(0, prefix_.size());
    return records;
  }

 private:
  [[nodiscard]] std::string Outer(std::string_view key) const {
    return std::string(prefix_).append(key);
  }

  const std::unique_ptr<Snapshot> whole_;
  const std::string& prefix_;
};

class PrefixedStore final : public Store {
 public:
  PrefixedStore(std::shared_ptr<Store> whole, std::string prefix)
      : whole_(std::move(whole)), prefix_(std::move(prefix)) {}

  Result<std::unique_ptr<Snapshot>> Read() override {
    return std::make_unique<PrefixedSnapshot>(PCACHE_TRY(whole_->Read()), prefix_);
  }

  std::unique_ptr<Snapshot> Guess() override {
    std::unique_ptr<Snapshot> whole = whole_->Guess();
    return whole ? std::make_unique<PrefixedSnapshot>(std::move(whole), prefix_) : nullptr;
  }

  Result<Revision> Apply(const Commit& commit) override {
    Commit outer = commit;
    outer.view_prefix_bytes += prefix_.size();
    PCACHE_CHECK(outer.view_prefix_bytes <= kMaxViewPrefixBytes);
    for (Commit::KeyCondition& condition : outer.keys) condition.key.insert(0, prefix_);
    for (Commit::RangeCondition& range : outer.ranges) {
      range.begin.insert(0, prefix_);
      range.end.insert(0, prefix_);
    }
    for (Commit::Mutation& mutation : outer.mutations) mutation.key.insert(0, prefix_);
    return whole_->Apply(outer);
  }

  Result<Changes> WatchPrefix(std::string_view prefix, Revision after, size_t limit,
                              Duration wait) override {
    Changes changes =
        PCACHE_TRY(whole_->WatchPrefix(std::string(prefix_).append(prefix), after, limit, wait));
    for (Changes::Key& change : changes.keys) change.key.erase(0, prefix_.size());
    return changes;
  }

  Status Sync() override { return whole_->Sync(); }
  Result<Usage> Measure() override { return whole_->Measure(); }
  Status Maintain() override { return whole_->Maintain(); }

 private:
  const std::shared_ptr<Store> whole_;
  const std::string prefix_;
};

}  // namespace

std::unique_ptr<Store> NewPrefixedStore(std::shared_ptr<Store> whole, std::string prefix) {
  return std::make_unique<PrefixedStore>(std::move(whole), std::move(prefix));
}

}  // namespace pcache::store
