#include "store/rocks_table.h"

#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/perf_context.h>
#include <rocksdb/perf_level.h>
#include <rocksdb/table.h>
#include <rocksdb/write_batch.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"

// What RocksDB holds:
//   "d" KEY     the revision that wrote it (8 bytes, big-endian), then the value
//   "format"    kFormat
//   "revision"  the newest commit's revision, written in the same batch as that commit
namespace pcache::store {
namespace {

constexpr std::string_view kFormatKey = "format";
constexpr std::string_view kFormat = "pcache-store-1";
constexpr std::string_view kRevisionKey = "revision";
constexpr std::string_view kWriting = "write to the store";
constexpr size_t kRevisionBytes = 8;
// As in etcd, so that 0 is free to mean "never".
constexpr Revision kFirstRevision = 1;

std::string DataKey(std::string_view key) { return std::string("d").append(key); }

Result<Record> DecodeRecord(std::string_view key, std::string_view stored) {
  if (stored.size() < kRevisionBytes) {
    return Fail(Code::kCorrupt, "the store's record {} is cut short", Hex(key));
  }
  return Record{std::string(key), std::string(stored.substr(kRevisionBytes)),
                FromBigEndian(stored)};
}

Status Checked(const rocksdb::Status& status, std::string_view attempt) {
  if (status.ok()) return {};
  Code code = Code::kIo;
  if (status.IsNoSpace()) code = Code::kNoSpace;
  if (status.IsCorruption()) code = Code::kCorrupt;
  return Fail(code, "{}: {}", attempt, status.ToString());
}

// Half the memory is for two write buffers, three eighths for blocks and the rest for history.
// None of it is allocated until it is used.
rocksdb::Options OptionsWithin(uint64_t memory_bytes) {
  rocksdb::BlockBasedTableOptions table;
  table.block_cache = rocksdb::NewLRUCache(memory_bytes / 8 * 3, /*num_shard_bits=*/2);
  table.cache_index_and_filter_blocks = true;
  table.pin_l0_filter_and_index_blocks_in_cache = true;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  table.format_version = 5;  // Fixed, so that an older RocksDB can open what a newer one wrote.

  rocksdb::Options options;
  options.create_if_missing = true;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  // Small even when memory is plentiful: a restart replays one buffer's worth of log.
  options.write_buffer_size = std::clamp(memory_bytes / 4, kMiB, 16 * kMiB);
  options.max_write_buffer_number = 2;
  options.memtable_whole_key_filtering = true;
  options.memtable_prefix_bloom_size_ratio = 0.02;
  options.target_file_size_base = 8 * kMiB;
  options.max_bytes_for_level_base = 32 * kMiB;
  options.compression = rocksdb::kLZ4Compression;
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kPointInTimeRecovery;
  options.max_open_files = 256;
  options.max_manifest_file_size = 8 * kMiB;
  options.info_log_level = rocksdb::WARN_LEVEL;
  options.keep_log_file_num = 2;
  options.max_log_file_size = kMiB;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  return options;
}

Result<Revision> Initialise(rocksdb::DB& db) {
  static constexpr std::string_view kAttempt = "create it";
  const std::unique_ptr<rocksdb::Iterator> cursor(db.NewIterator({}));
  cursor->SeekToFirst();
  if (cursor->Valid()) {
    return Fail(Code::kInvalid, "it is another program's database; choose another directory");
  }
  rocksdb::WriteBatch batch;
  PCACHE_TRY(Checked(batch.Put(kFormatKey, kFormat), kAttempt));
  PCACHE_TRY(Checked(batch.Put(kRevisionKey, BigEndian(kFirstRevision)), kAttempt));
  PCACHE_TRY(Checked(db.Write({}, &batch), kAttempt));
  return kFirstRevision;
}

// Checks the format and returns the newest revision.
Result<Revision> Recover(rocksdb::DB& db) {
  std::string value;
  const rocksdb::Status status = db.Get({}, kFormatKey, &value);
  if (status.IsNotFound()) return Initialise(db);
  PCACHE_TRY(Checked(status, "read its format"));
  if (value != kFormat) {
    return Fail(Code::kUnsupported,
                "its format is '{}' and this PCache reads '{}'; use the PCache that wrote it",
                Printable(value), kFormat);
  }
  PCACHE_TRY(Checked(db.Get({}, kRevisionKey, &value), "read its revision"));
  return FromBigEndian(value);
}

}  // namespace

// The database as one commit left it. Every reader at that revision shares it, which makes Read()
// a pointer copy.
struct RocksTable::Version {
  Version(rocksdb::DB& db, Revision revision) : pin(&db), revision(revision) {}

  rocksdb::ManagedSnapshot pin;
  const Revision revision;
};

class RocksTable::Reader final : public Snapshot {
 public:
  Reader(rocksdb::DB& db, TombstoneSweeper& sweeper, std::shared_ptr<Version> version)
      : db_(db), sweeper_(sweeper), version_(std::move(version)) {}

  [[nodiscard]] Revision revision() const override { return version_->revision; }

  Result<std::optional<Record>> Get(std::string_view key) override {
    rocksdb::PinnableSlice stored;
    const rocksdb::Status status =
        db_.Get(Options(), db_.DefaultColumnFamily(), DataKey(key), &stored);
    if (status.IsNotFound()) return std::nullopt;
    PCACHE_TRY(Checked(status, "read the store"));
    return PCACHE_TRY(DecodeRecord(key, stored.ToStringView()));
  }

  Result<std::vector<Record>> Scan(std::string_view begin, std::string_view end,
                                   size_t limit) override {
    std::vector<Record> records;
    if (limit == 0) return records;
    PCACHE_TRY(Visit(begin, end, [&](Record record) {
      records.push_back(std::move(record));
      return records.size() < limit;
    }));
    return records;
  }

  // Passes the records in [begin, end) to `visit` until it returns false.
  template <typename Visitor>
  Status Visit(std::string_view begin, std::string_view end, Visitor visit) {
    if (begin >= end) return {};
    const std::string first = DataKey(begin);
    const std::string last = DataKey(end);
    const rocksdb::Slice bound(last);
    rocksdb::ReadOptions options = Options();
    options.iterate_upper_bound = &bound;

    rocksdb::SetPerfLevel(rocksdb::PerfLevel::kEnableCount);
    const uint64_t& tombstones = rocksdb::get_perf_context()->internal_delete_skipped_count;
    const uint64_t tombstones_before = tombstones;
    const std::unique_ptr<rocksdb::Iterator> cursor(db_.NewIterator(options));
    for (cursor->Seek(first); cursor->Valid(); cursor->Next()) {
      const std::string_view key = cursor->key().ToStringView().substr(1);
      if (!visit(PCACHE_TRY(DecodeRecord(key, cursor->value().ToStringView())))) break;
    }
    sweeper_.Report(first, last, tombstones - tombstones_before);
    return Checked(cursor->status(), "scan the store");
  }

 private:
  [[nodiscard]] rocksdb::ReadOptions Options() const {
    rocksdb::ReadOptions options;
    options.snapshot = version_->pin.snapshot();
    return options;
  }

  rocksdb::DB& db_;
  TombstoneSweeper& sweeper_;
  std::shared_ptr<Version> version_;
};

Result<std::unique_ptr<RocksTable>> RocksTable::Open(const std::string& directory,
                                                     uint64_t memory_bytes, Lifetime lifetime) {
  const std::string attempt = fmt::format("open the store in {}", directory);
  std::error_code failure;
  std::filesystem::create_directories(directory, failure);
  if (failure) return FailErrno(failure.value(), attempt);

  rocksdb::Options options = OptionsWithin(memory_bytes);
  if (lifetime == Lifetime::kDisposable) {
    options.avoid_flush_during_shutdown = true;
    PCACHE_TRY(Checked(rocksdb::DestroyDB(directory, options), attempt));
  }
  rocksdb::DB* opened = nullptr;
  PCACHE_TRY(Checked(rocksdb::DB::Open(options, directory, &opened), attempt));
  std::unique_ptr<rocksdb::DB> db(opened);
  const Result<Revision> revision = Recover(*db);
  if (!revision) return Wrap(revision.error(), attempt);
  return std::make_unique<RocksTable>(std::move(db), lifetime, *revision,
                                      std::min(memory_bytes / 8, 16 * kMiB));
}

RocksTable::RocksTable(std::unique_ptr<rocksdb::DB> db, Lifetime lifetime, Revision revision,
                       uint64_t history_bytes)
    : db_(std::move(db)),
      lifetime_(lifetime),
      sweeper_(*db_),
      changes_(revision, history_bytes),
      current_(std::make_shared<Version>(*db_, revision)) {}

// Cuts short a compaction that the sweeper is waiting for.
RocksTable::~RocksTable() { db_->DisableManualCompaction(); }

std::unique_ptr<Snapshot> RocksTable::Read() {
  return std::make_unique<Reader>(*db_, sweeper_, Current());
}

Result<Revision> RocksTable::Check(const Commit& commit) {
  Reader now(*db_, sweeper_, Current());
  for (const auto& [key, revision] : commit.keys) {
    const std::optional<Record> record = PCACHE_TRY(now.Get(key));
    if ((record ? record->revision : 0) != revision) {
      return Fail(Code::kConflict, "a key changed during the transaction");
    }
  }
  for (const Commit::RangeCondition& range : commit.ranges) {
    if (PCACHE_TRY(WasWritten(range, now))) {
      return Fail(Code::kConflict, "a range changed during the transaction");
    }
  }
  return now.revision();
}

Status RocksTable::Write(const std::vector<Commit::Mutation>& mutations, Revision revision) {
  const std::string stamp = BigEndian(revision);
  rocksdb::WriteBatch batch;
  for (const auto& [key, value] : mutations) {
    PCACHE_TRY(Checked(value ? batch.Put(DataKey(key), stamp + *value) : batch.Delete(DataKey(key)),
                       kWriting));
  }
  PCACHE_TRY(Checked(batch.Put(kRevisionKey, stamp), kWriting));
  PCACHE_TRY(Submit(batch));

  auto version = std::make_shared<Version>(*db_, revision);
  // Under one lock, so that whoever learns of this revision from Read() finds it in changes(), and
  // the other way round.
  const std::scoped_lock publishing(current_mutex_);
  current_ = std::move(version);
  changes_.Append(revision, mutations);
  return {};
}

Status RocksTable::BeginRefill() {
  rocksdb::WriteBatch batch;
  PCACHE_TRY(Checked(batch.DeleteRange(DataKey(""), PrefixEnd(DataKey(""))), kWriting));
  PCACHE_TRY(Submit(batch));
  // Every read pays for a range deletion that is still in memory.
  return Checked(db_->Flush({}), kWriting);
}

Status RocksTable::Refill(const std::vector<Record>& records) {
  rocksdb::WriteBatch batch;
  for (const auto& [key, value, revision] : records) {
    PCACHE_TRY(Checked(batch.Put(DataKey(key), BigEndian(revision) + value), kWriting));
  }
  return Submit(batch);
}

void RocksTable::FinishRefill(Revision revision) {
  auto version = std::make_shared<Version>(*db_, revision);
  const std::scoped_lock publishing(current_mutex_);
  current_ = std::move(version);
  changes_.Restart(revision);
}

Status RocksTable::SyncLog() { return Checked(db_->SyncWAL(), "sync the store"); }

std::shared_ptr<RocksTable::Version> RocksTable::Current() {
  const std::scoped_lock lock(current_mutex_);
  return current_;
}

// A transaction is usually only a few commits old, and those cost less to read than its range.
Result<bool> RocksTable::WasWritten(const Commit::RangeCondition& range, Reader& now) {
  static constexpr size_t kRecentKeys = 1024;
  const Result<Changes> recent = changes_.After({}, range.revision, kRecentKeys, 0s);
  const auto inside = [&](const Changes::Key& change) {
    return change.key >= range.begin && change.key < range.end;
  };
  if (recent && !recent->more && std::ranges::none_of(recent->keys, inside)) return false;

  bool written = false;
  PCACHE_TRY(now.Visit(range.begin, range.end, [&](const Record& record) {
    written = record.revision > range.revision;
    return !written;
  }));
  return written;
}

Status RocksTable::Submit(rocksdb::WriteBatch& batch) {
  rocksdb::WriteOptions options;
  options.disableWAL = lifetime_ == Lifetime::kDisposable;
  return Checked(db_->Write(options, &batch), kWriting);
}

}  // namespace pcache::store
