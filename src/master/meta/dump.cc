#include "master/meta/dump.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/hash.h"
#include "base/periodic.h"
#include "master/cluster/registry.h"
#include "master/keys.h"
#include "master/transaction.h"
#include "rpc/care_methods.h"
#include "store/rebased_store.h"

namespace pcache::master {
namespace {

// A record may take most of a commit, so this keeps a page inside a message.
constexpr size_t kDumpPageBytes = 512 * kKiB;
constexpr size_t kRecordsPerDumpScan = 256;
constexpr size_t kLinkPrefixBytes = 9;
// A snapshot keeps its store from freeing what has since been replaced.
constexpr Duration kAbandonedDumpTime = 1min;
constexpr size_t kMaxDumps = 4;

std::string ClusterKey(std::string_view key) { return std::string("c").append(key); }

// Adjusts a record for its life in another store. False if it has none.
bool PrepareLinkRecord(std::string_view key, std::string& value) {
  switch (keys::TableOf(key)) {
    case keys::Table::kLease:
    case keys::Table::kLeaseState:
    case keys::Table::kReceipt:
    case keys::Table::kLocks:
    case keys::Table::kReading:
      return false;
    case keys::Table::kListedTime:
      value.clear();  // The origin will have moved on.
      return true;
    default:
      return true;
  }
}

Result<bool> PrepareClusterRecord(std::string_view key, std::string& value) {
  if (key.starts_with(registry_keys::kLinks) || key.starts_with(registry_keys::kRemovedLinks)) {
    auto link = PCACHE_TRY(Parse<pb::Link>(key, value));
    link.clear_store();
    value = link.SerializeAsString();
  }
  return !key.starts_with(registry_keys::kLeader) && !key.starts_with(registry_keys::kMasters) &&
         !key.starts_with(registry_keys::kRepair) && keys::TableOf(key) != keys::Table::kLease;
}

Result<bool> PrepareRecord(bool of_cluster, std::string_view key, std::string& value) {
  if (key.starts_with(store::kOwnKeyPrefix)) return false;
  if (const std::string_view own = LinkKeyOf(of_cluster, key); !own.empty())
    return PrepareLinkRecord(own, value);
  if (key.starts_with('c') && key.size() > 1) return PrepareClusterRecord(key.substr(1), value);
  return true;
}

class DumpTable {
 public:
  explicit DumpTable(StoreFinder find_store) : find_store_(std::move(find_store)) {}

  Result<pb::DumpPage> Serve(const pb::DumpRequest& request) {
    const std::scoped_lock lock(mutex_);
    uint64_t id = request.dump();
    if (id == 0) {
      if (dumps_.size() >= kMaxDumps)
        return Fail(Code::kUnavailable, "{} backups are under way", kMaxDumps);
      id = Random64() | 1;
      dumps_.emplace(id, Running{.dump = PCACHE_TRY(Dump::Begin(find_store_))});
    }
    const auto found = dumps_.find(id);
    if (found == dumps_.end() || request.page() > found->second.pages ||
        request.page() + 1 < found->second.pages) {
      return Fail(Code::kStale,
                  "the master that began the backup has gone or given up; run it again");
    }
    Running& running = found->second;
    running.used_at = Now();
    if (request.page() == running.pages) {
      running.latest = PCACHE_TRY(running.dump.Next());
      running.latest.set_dump(id);
      ++running.pages;
    }
    pb::DumpPage page = running.latest;
    if (page.last()) dumps_.erase(found);
    return page;
  }

 private:
  struct Running {
    Dump dump;
    uint64_t pages = 0;
    pb::DumpPage latest;
    Instant used_at = Now();
  };

  Duration DropAbandoned() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(
        dumps_, [](const auto& each) { return Now() - each.second.used_at > kAbandonedDumpTime; });
    return kAbandonedDumpTime / 4;
  }

  const StoreFinder find_store_;
  std::mutex mutex_;
  std::map<uint64_t, Running> dumps_;  // Guarded by mutex_.
  Periodic sweeper_{"backups", [this] { return DropAbandoned(); }};
};

}  // namespace

std::string_view LinkKeyOf(bool of_cluster, std::string_view key) {
  if (!of_cluster) return key;
  return key.starts_with('l') ? key.substr(std::min(kLinkPrefixBytes, key.size())) : "";
}

Result<Dump> Dump::Begin(const StoreFinder& find_store) {
  Dump dump;
  const auto add = [&](const std::shared_ptr<store::Store>& store, std::string begin,
                       std::string end) -> Status {
    dump.sources_.push_back({store, PCACHE_TRY(store->Read()), std::move(begin), std::move(end)});
    dump.revision_ = std::max(dump.revision_, dump.sources_.back().snapshot->revision());
    return {};
  };
  const auto main = PCACHE_TRY(find_store(""));
  PCACHE_TRY(add(main, "", "\xff"));
  store::Snapshot& snapshot = *dump.sources_.front().snapshot;
  dump.of_cluster_ = PCACHE_TRY(snapshot.Get(ClusterKey(registry_keys::kSettings))).has_value();
  if (!dump.of_cluster_) return dump;
  const std::string links = ClusterKey(registry_keys::kLinks);
  for (const store::Record& record :
       PCACHE_TRY(snapshot.Scan(links, store::PrefixEnd(links), SIZE_MAX))) {
    const auto link = PCACHE_TRY(Parse<pb::Link>(record.key, record.value));
    const auto own = PCACHE_TRY(find_store(link.store()));
    const std::string prefix = 'l' + BigEndian(link.id());
    if (own != main) PCACHE_TRY(add(own, prefix, store::PrefixEnd(prefix)));
  }
  return dump;
}

Result<pb::DumpPage> Dump::Next() {
  pb::DumpPage page;
  page.set_revision(revision_);
  page.set_of_cluster(of_cluster_);
  for (size_t bytes = 0; bytes < kDumpPageBytes && !sources_.empty();) {
    Source& source = sources_.back();
    auto records = PCACHE_TRY(source.snapshot->Scan(source.next, source.end, kRecordsPerDumpScan));
    if (records.empty()) sources_.pop_back();
    for (store::Record& record : records) {
      if (bytes >= kDumpPageBytes) break;
      source.next = keys::After(record.key);
      if (!PCACHE_TRY(PrepareRecord(of_cluster_, record.key, record.value))) continue;
      bytes += record.key.size() + record.value.size();
      pb::DumpPage::Record& added = *page.add_records();
      added.set_key(std::move(record.key));
      added.set_value(std::move(record.value));
    }
  }
  page.set_last(sources_.empty());
  return page;
}

std::shared_ptr<void> ServeDumps(StoreFinder find_store, rpc::Dispatcher& dispatcher) {
  auto table = std::make_shared<DumpTable>(std::move(find_store));
  dispatcher.Handle(rpc::kDump, std::bind_front(&DumpTable::Serve, table.get()));
  return table;
}

}  // namespace pcache::master
