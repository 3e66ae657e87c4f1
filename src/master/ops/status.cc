#include "master/keys.h"
#include "master/ops/ops.h"
#include "master/transact.h"
#include "rpc/tracer.h"

namespace pcache::master {
namespace {

constexpr size_t kMaxIncidentsShown = 1000;

Status Measure(Transaction& txn, pb::MasterStatus& status) {
  for (char table = 'A'; table <= 'z'; ++table) {
    PCACHE_TRY(txn.ForEach({table}, [&](const store::Record& record) -> Result<bool> {
      status.set_store_bytes(status.store_bytes() + record.key.size() + record.value.size());
      if (keys::TableOf(record.key) == keys::Table::kEntry) status.set_rows(status.rows() + 1);
      if (keys::TableOf(record.key) == keys::Table::kListing) {
        const auto listing = PCACHE_TRY(Parse<pb::Listing>(record.key, record.value));
        status.set_folded_entries(status.folded_entries() + listing.entries());
      }
      return true;
    }));
  }
  return {};
}

}  // namespace

Result<pb::Probes> ProbeLink(Context& context, const pb::Empty& /*request*/) {
  pb::Probes all;
  *all.add_probes() = rpc::ProbeHop(Hop::kStore, context.link.store(), [&]() -> Status {
    Transaction txn = PCACHE_TRY(Transaction::Begin(context.store));
    txn.Put(keys::Probe());
    PCACHE_TRY(txn.Commit());
    return context.store.Sync();
  });
  *all.add_probes() = rpc::ProbeHop(Hop::kOrigin, context.link.url(), [&]() -> Status {
    PCACHE_TRY(context.origin->List({.limit = 1}));
    return {};
  });
  return all;
}

Result<pb::MasterStatus> GetStatus(Context& context, const pb::MasterStatusRequest& request) {
  Transaction txn = PCACHE_TRY(Transaction::Begin(context.store));
  pb::MasterStatus status;
  *status.mutable_link() = context.link;
  status.set_revision(txn.revision());
  PCACHE_TRY(txn.ForEach(
      keys::Of(keys::Table::kLeaseState), [&](const store::Record& lease) -> Result<bool> {
        if (PCACHE_TRY(Parse<pb::LeaseState>(lease.key, lease.value)).of_mount()) {
          status.set_mount_leases(status.mount_leases() + 1);
        }
        return true;
      }));
  if (const auto policy = PCACHE_TRY(txn.Get<pb::Policy>(keys::Policy(context.link.id())))) {
    for (const std::string& key : policy->cache_only()) status.add_cache_only(PathOfKey(key));
  }
  if (request.measure_store()) PCACHE_TRY(Measure(txn, status));

  const auto incidents = PCACHE_TRY(txn.Scan(keys::Of(keys::Table::kIncident), kMaxIncidentsShown));
  for (const store::Record& record : incidents) {
    *status.add_incidents() = PCACHE_TRY(Parse<pb::Incident>(record.key, record.value));
    if (request.clear_incidents()) PCACHE_TRY(DeleteAll(context.store, record.key));
  }
  return status;
}

}  // namespace pcache::master
