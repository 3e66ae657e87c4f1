#include "store/rebased_store.h"

#include <utility>

namespace pcache::store {
namespace {

constexpr std::string_view kRevisionBaseKey = "!base";
constexpr std::string_view kRestoringKey = "!restoring";

class RebasedSnapshot final : public Snapshot {
 public:
  RebasedSnapshot(std::unique_ptr<Snapshot> inner, Revision base)
      : inner_(std::move(inner)), base_(base) {}

  [[nodiscard]] Revision revision() const override { return inner_->revision() + base_; }

  Result<std::optional<Record>> Get(std::string_view key) override {
    std::optional<Record> record = PCACHE_TRY(inner_->Get(key));
    if (record) record->revision += base_;
    return record;
  }

  Result<std::vector<Record>> Scan(std::string_view begin, std::string_view end,
                                   size_t limit) override {
    std::vector<Record> records = PCACHE_TRY(inner_->Scan(begin, end, limit));
    for (Record& record : records) record.revision += base_;
    return records;
  }

 private:
  const std::unique_ptr<Snapshot> inner_;
  const Revision base_;
};

class RebasedStore final : public Store {
 public:
  RebasedStore(std::shared_ptr<Store> inner, Revision base)
      : inner_(std::move(inner)), base_(base) {}

  Result<std::unique_ptr<Snapshot>> Read() override {
    return std::make_unique<RebasedSnapshot>(PCACHE_TRY(inner_->Read()), base_);
  }

  std::unique_ptr<Snapshot> Guess() override {
    std::unique_ptr<Snapshot> inner = inner_->Guess();
    return inner ? std::make_unique<RebasedSnapshot>(std::move(inner), base_) : nullptr;
  }

  Result<Revision> Apply(const Commit& commit) override {
    Commit inner = commit;
    if (inner.guessed_at != 0) inner.guessed_at -= base_;
    for (Commit::KeyCondition& condition : inner.keys) {
      if (condition.revision == 0) continue;
      if (condition.revision <= base_)
        return Fail(Code::kConflict, "the store has been restored since");
      condition.revision -= base_;
    }
    for (Commit::RangeCondition& range : inner.ranges)
      range.revision -= std::min(range.revision, base_);
    return PCACHE_TRY(inner_->Apply(inner)) + base_;
  }

  Result<Changes> WatchPrefix(std::string_view prefix, Revision after, size_t limit,
                              Duration wait) override {
    if (after < base_) return Fail(Code::kStale, "the store has been restored since");
    Changes changes = PCACHE_TRY(inner_->WatchPrefix(prefix, after - base_, limit, wait));
    changes.through += base_;
    for (Changes::Key& change : changes.keys) change.revision += base_;
    return changes;
  }

  Status Sync() override { return inner_->Sync(); }
  Result<Usage> Measure() override { return inner_->Measure(); }
  Status Maintain() override { return inner_->Maintain(); }

 private:
  const std::shared_ptr<Store> inner_;
  const Revision base_;
};

}  // namespace

Result<std::shared_ptr<Store>> Rebased(std::shared_ptr<Store> store) {
  std::optional<Record> base;
  {
    const auto snapshot = PCACHE_TRY(store->Read());
    if (PCACHE_TRY(snapshot->Get(kRestoringKey))) {
      return Fail(Code::kCorrupt,
                  "a restore into the store did not finish; run 'pcache meta restore' again");
    }
    base = PCACHE_TRY(snapshot->Get(kRevisionBaseKey));
  }
  if (!base) return store;
  return std::make_shared<RebasedStore>(std::move(store), FromBigEndian(base->value));
}

Status BeginRestore(Store& store) {
  const std::string marker(kRestoringKey);
  const std::string end(1, '\xff');
  if (const auto snapshot = PCACHE_TRY(store.Read()); !PCACHE_TRY(snapshot->Get(marker))) {
    if (!PCACHE_TRY(snapshot->Scan("", end, 1)).empty())
      return Fail(Code::kExists, "it is not empty");
    PCACHE_TRY(store.Apply({.ranges = {{std::string(kOwnKeyPrefix), end, snapshot->revision()}},
                            .mutations = {{marker, std::string()}}}));
  }
  while (true) {
    Commit wipe;
    for (Record& record :
         PCACHE_TRY(PCACHE_TRY(store.Read())->Scan("", end, kMaxCommitOperations))) {
      if (record.key != marker) wipe.mutations.push_back({std::move(record.key), std::nullopt});
    }
    if (wipe.mutations.empty()) return {};
    PCACHE_TRY(store.Apply(wipe));
  }
}

Status FinishRestore(Store& store, Revision revision) {
  // The original may have gone on for long, and clients remember the revisions that they saw there.
  static constexpr Revision kLeap = Revision{1} << 36;
  PCACHE_TRY(
      store.Apply({.mutations = {{std::string(kRevisionBaseKey), BigEndian(revision + kLeap)},
                                 {std::string(kRestoringKey), std::nullopt}}}));
  return store.Sync();
}

}  // namespace pcache::store
