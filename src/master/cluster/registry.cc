#include "master/cluster/registry.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/slash_path.h"

namespace pcache::master {
namespace {

constexpr Duration kRegistryWatch = 200ms;

template <typename T>
Status ReadTable(Transaction& txn, const char* table, google::protobuf::RepeatedPtrField<T>& all) {
  return txn.ForEach(table, [&](const store::Record& record) -> Result<bool> {
    *all.Add() = PCACHE_TRY(Parse<T>(record.key, record.value));
    return true;
  });
}

Result<RollPtr> LoadRoll(Transaction& txn, Revision version) {
  auto roll = std::make_shared<Roll>();
  roll->settings = PCACHE_TRY(txn.Get<pb::ClusterSettings>(registry_keys::kSettings))
                       .value_or(pb::ClusterSettings());
  pb::ClusterMap& map = roll->map;
  map.set_name(roll->settings.name());
  map.set_version(version);
  map.set_default_copies(roll->settings.had_two_workers() ? 2 : 1);
  map.set_closing(roll->settings.closing_until_ns() != 0);
  PCACHE_TRY(ReadTable(txn, registry_keys::kWorkers, *map.mutable_workers()));
  PCACHE_TRY(ReadTable(txn, registry_keys::kMasters, *map.mutable_masters()));
  PCACHE_TRY(ReadTable(txn, registry_keys::kLinks, *map.mutable_links()));
  std::sort(map.mutable_links()->pointer_begin(), map.mutable_links()->pointer_end(),
            [](const pb::Link* a, const pb::Link* b) { return a->path() < b->path(); });

  pb::KeyList keys;
  PCACHE_TRY(ReadTable(txn, registry_keys::kKeys, *keys.mutable_keys()));
  for (const pb::Key& key : keys.keys()) roll->keys.emplace(key.access_key(), key);
  PCACHE_TRY(
      txn.ForEach(registry_keys::kRevokedKeys, [&](const store::Record& record) -> Result<bool> {
        map.add_revoked_keys(record.key.substr(1));
        return true;
      }));
  return roll;
}

}  // namespace

const pb::Link* Roll::FindLink(LinkId id) const {
  for (const pb::Link& link : map.links()) {
    if (link.id() == id) return &link;
  }
  return nullptr;
}

const pb::Link* Roll::LinkHolding(std::string_view path) const {
  for (const pb::Link& link : map.links()) {
    if (IsAtOrUnder(path, link.path())) return &link;
  }
  return nullptr;
}

RollPtr Registry::cached() const {
  const std::scoped_lock lock(mutex_);
  return cached_;
}

Result<RollPtr> Registry::RollOf(Transaction& txn) {
  const Revision version = PCACHE_TRY(txn.RevisionOf(registry_keys::kVersion));
  if (RollPtr known = cached(); known && known->map.version() == version) return known;
  RollPtr roll = PCACHE_TRY(LoadRoll(txn, version));
  const std::scoped_lock lock(mutex_);
  if (!cached_ || cached_->map.version() < version) cached_ = roll;
  return roll;
}

Result<RollPtr> Registry::Read() {
  Transaction txn = PCACHE_TRY(Transaction::Begin(store_));
  return RollOf(txn);
}

Status Registry::Follow() {
  const Result<store::Changes> changes = store_.Watch(followed_, 1, kRegistryWatch);
  if (!changes && !Is(changes, Code::kStale)) return std::unexpected(changes.error());
  Transaction txn = PCACHE_TRY(Transaction::Begin(store_));
  followed_ = txn.revision();
  PCACHE_TRY(RollOf(txn));
  return {};
}

Status Registry::Update(const Change& change) {
  while (!Cancelled()) {
    Transaction txn = PCACHE_TRY(Transaction::Begin(store_));
    PCACHE_TRY(change(*PCACHE_TRY(RollOf(txn)), txn));
    if (!txn.has_writes()) return {};
    txn.Put(registry_keys::kVersion);
    Result<Revision> committed = txn.Commit();
    if (Is(committed, Code::kConflict)) continue;
    PCACHE_TRY(std::move(committed));
    PCACHE_TRY(Read());
    return {};
  }
  return Fail(Code::kInterrupted, "interrupted");
}

Result<pb::Key> Registry::FindKey(std::string_view access_key) {
  RollPtr roll = cached();
  if (!roll->keys.contains(access_key)) roll = PCACHE_TRY(Read());
  const auto found = roll->keys.find(access_key);
  if (found != roll->keys.end()) return found->second;
  return Fail(Code::kDenied, "the key {} has been removed; ask for a new one",
              Printable(access_key));
}

bool Reaches(const pb::Key& key, const pb::Link& link) {
  return IsAtOrUnder(key.path(), link.path()) || IsAtOrUnder(link.path(), key.path());
}

pb::Link LinkAsSeenBy(const pb::Key& key, const pb::Link& link) {
  pb::Link seen;
  seen.set_id(link.id());
  seen.set_path(link.path());
  seen.set_number(link.number());
  seen.set_copies(link.copies());
  seen.set_refresh_ns(link.refresh_ns());
  seen.set_write_through(link.write_through());
  seen.set_read_only(link.read_only() || key.read_only());
  return seen;
}

}  // namespace pcache::master
