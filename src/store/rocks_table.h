#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "store/change_log.h"
#include "store/store.h"
#include "store/tombstone_sweeper.h"

namespace rocksdb {
class WriteBatch;
}

namespace pcache::store {

// Versioned records in RocksDB, and their recent history: all of the embedded store, and the local
// copy of etcd. Any threads may read while one at a time writes.
class RocksTable {
 public:
  // A disposable table opens empty and writes no log.
  enum class Lifetime : bool { kDisposable, kDurable };

  // Keeps its caches and buffers within `memory_bytes`.
  [[nodiscard]] static Result<std::unique_ptr<RocksTable>> Open(const std::string& directory,
                                                                uint64_t memory_bytes,
                                                                Lifetime lifetime);
  RocksTable(std::unique_ptr<rocksdb::DB> db, Lifetime lifetime, Revision revision,
             uint64_t history_bytes);
  ~RocksTable();

  [[nodiscard]] Revision revision() const { return changes_.newest(); }
  [[nodiscard]] ChangeLog& changes() { return changes_; }
  [[nodiscard]] std::unique_ptr<Snapshot> Read();
  // Returns the revision at which the commit's conditions hold, or fails with kConflict.
  [[nodiscard]] Result<Revision> Check(const Commit& commit);

  // Revisions must ascend.
  [[nodiscard]] Status Write(const std::vector<Commit::Mutation>& mutations, Revision revision);
  [[nodiscard]] Status SyncLog();

  // These replace all the records of a disposable table. Readers see the old ones until the finish,
  // which also forgets the history. A refill may be begun again, but Write must wait for its
  // finish.
  [[nodiscard]] Status BeginRefill();
  [[nodiscard]] Status Refill(const std::vector<Record>& records);
  void FinishRefill(Revision revision);

 private:
  struct Version;
  class Reader;

  std::shared_ptr<Version> Current();
  Result<bool> WasWritten(const Commit::RangeCondition& range, Reader& now);
  Status Submit(rocksdb::WriteBatch& batch);

  const std::unique_ptr<rocksdb::DB> db_;
  const Lifetime lifetime_;
  TombstoneSweeper sweeper_;
  ChangeLog changes_;

  std::mutex current_mutex_;
  std::shared_ptr<Version> current_;  // Guarded by current_mutex_.
};

}  // namespace pcache::store
