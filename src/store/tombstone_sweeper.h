#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "base/periodic.h"

namespace rocksdb {
class DB;
}

namespace pcache::store {

// RocksDB steps over every deleted key in a range until a compaction happens to drop it, so polling
// a drained queue would get slower for ever. This compacts a range in the background once scans
// have wasted about as much time there as the compaction will take. Thread-safe.
class TombstoneSweeper {
 public:
  // `db` must outlive the sweeper.
  explicit TombstoneSweeper(rocksdb::DB& db);

  // A scan of the raw keys [begin, end) stepped over this many deleted ones.
  void Report(const std::string& begin, const std::string& end, uint64_t tombstones);

 private:
  struct Waste {
    std::string begin;
    uint64_t steps = 0;
  };

  void Sweep();

  rocksdb::DB& db_;
  std::mutex mutex_;
  // By the range's end, which all the pages of one scan share. Guarded by mutex_.
  std::map<std::string, Waste> waste_;
  Periodic thread_;
};

}  // namespace pcache::store
