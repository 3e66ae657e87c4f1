#include "store/tombstone_sweeper.h"

#include <rocksdb/db.h>

#include <algorithm>

#include "base/log.h"

namespace pcache::store {
namespace {

constexpr uint64_t kTombstonesWorthNoting = 64;
constexpr uint64_t kStepsWorthACompaction = 500'000;
constexpr size_t kMaxRangesTracked = 256;

}  // namespace

TombstoneSweeper::TombstoneSweeper(rocksdb::DB& db)
    : db_(db), thread_("store-sweep", [this] {
        Sweep();
        return Duration(1h);
      }) {}

void TombstoneSweeper::Report(const std::string& begin, const std::string& end,
                              uint64_t tombstones) {
  if (tombstones < kTombstonesWorthNoting) return;
  const std::scoped_lock lock(mutex_);
  if (waste_.size() >= kMaxRangesTracked && !waste_.contains(end)) {
    waste_.erase(
        std::ranges::min_element(waste_, {}, [](const auto& range) { return range.second.steps; }));
  }
  Waste& waste = waste_.try_emplace(end, Waste{begin}).first->second;
  waste.begin = std::min(waste.begin, begin);
  waste.steps += tombstones;
  if (waste.steps >= kStepsWorthACompaction) thread_.Wake();
}

void TombstoneSweeper::Sweep() {
  std::unique_lock lock(mutex_);
  const auto due = waste_;
  for (const auto& [end, waste] : due) {
    if (waste.steps < kStepsWorthACompaction) continue;
    lock.unlock();
    rocksdb::CompactRangeOptions options;
    options.exclusive_manual_compaction = false;
    // Otherwise a file can move to the last level whole, with its tombstones.
    options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
    const rocksdb::Slice first(waste.begin);
    const rocksdb::Slice last(end);
    const rocksdb::Status status = db_.CompactRange(options, &first, &last);
    if (!status.ok()) LogDebug("compact deleted keys: {}", status.ToString());
    lock.lock();
    waste_.erase(end);
  }
}

}  // namespace pcache::store
