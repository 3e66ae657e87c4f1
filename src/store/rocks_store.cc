#include "store/rocks_store.h"

#include <atomic>
#include <mutex>

#include "base/trace.h"
#include "store/commit_limits.h"
#include "store/rocks_table.h"

namespace pcache::store {
namespace {

class RocksStore final : public Store {
 public:
  explicit RocksStore(std::unique_ptr<RocksTable> table) : table_(std::move(table)) {}

  Result<std::unique_ptr<Snapshot>> Read() override { return table_->Read(); }

  Result<Revision> Apply(const Commit& commit) override {
    PCACHE_TRY(CheckLimits(commit));
    const std::scoped_lock lock(commit_mutex_);
    const Revision before = PCACHE_TRY(table_->Check(commit));
    if (commit.mutations.empty()) return before;
    PCACHE_TRY(table_->Write(commit.mutations, before + 1));
    return before + 1;
  }

  Status Sync() override {
    const Revision wanted = table_->revision();
    if (synced_ >= wanted) return {};
    const InHop hop(Hop::kStore);
    // Callers queue here while commits go on; the first of them syncs for all.
    const std::scoped_lock lock(sync_mutex_);
    if (synced_ >= wanted) return {};
    const Revision covered = table_->revision();
    PCACHE_TRY(table_->SyncLog());
    synced_ = covered;
    return {};
  }

  Result<Changes> WatchPrefix(std::string_view prefix, Revision after, size_t limit,
                              Duration wait) override {
    return table_->changes().After(prefix, after, limit, wait);
  }

 private:
  const std::unique_ptr<RocksTable> table_;
  std::mutex commit_mutex_;

  std::mutex sync_mutex_;
  std::atomic<Revision> synced_ = 0;  // Written under sync_mutex_.
};

}  // namespace

Result<std::unique_ptr<Store>> OpenRocksStore(const std::string& directory, uint64_t memory_bytes) {
  return std::make_unique<RocksStore>(
      PCACHE_TRY(RocksTable::Open(directory, memory_bytes, RocksTable::Lifetime::kDurable)));
}

}  // namespace pcache::store
