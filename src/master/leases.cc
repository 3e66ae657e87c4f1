#include "master/leases.h"

#include <algorithm>

#include "base/hash.h"
#include "base/log.h"
#include "base/written_blob.h"
#include "master/keys.h"
#include "master/rules/enforce.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

// More than a client can begin between its last report and the end of its lease.
constexpr uint64_t kMaxUnreportedBlobs = 1 << 22;

// The lease has two records, so that renewing one does not disturb commits that depend on the
// other.
Status EndLease(Context& context, LeaseId lease) {
  PCACHE_TRY(Transact(context, [lease](Tree& tree) {
    tree.txn().Delete(keys::Lease(lease));
    tree.txn().Delete(keys::LeaseState(lease));
    return Status();
  }));
  return DeleteAll(context.store, keys::Of(keys::Table::kReceipt, lease));
}

// A receipt for a request that was never made refuses the earlier ones in its slot.
Status Fence(Transaction& txn, LeaseId lease, const pb::Caller& fence) {
  const std::string key = keys::Of(keys::Table::kReceipt, lease, BigEndian(fence.slot()));
  const auto last = PCACHE_TRY(txn.Get<pb::Receipt>(key));
  if (last && last->sequence() >= fence.sequence()) return {};
  pb::Receipt receipt;
  receipt.set_sequence(fence.sequence());
  txn.Put(key, receipt);
  return {};
}

}  // namespace

Result<pb::OpenLeaseReply> OpenLease(Context& context, const pb::OpenLeaseRequest& request) {
  pb::OpenLeaseReply reply;
  const LeaseId fresh = MakeLease(context.link.number(), Random64());
  reply.set_ttl_ns(context.lease_ttl.count());
  *reply.mutable_link() = context.link;
  reply.set_revision(PCACHE_TRY(Transact(context, [&](Tree& tree) -> Status {
    if (PCACHE_TRY(tree.txn().Has(keys::Closed()))) {
      return Fail(Code::kStale, "the link is being removed; 'pcache link rm' finishes that");
    }
    reply.set_has_rules(PCACHE_TRY(HasRulesForWriters(tree)));
    for (const LeaseId lease : request.inherited()) {
      auto kept = PCACHE_TRY(tree.txn().Get<pb::LeaseState>(keys::LeaseState(lease)));
      if (!kept) continue;
      reply.set_lease(lease);
      // An earlier heir may have written blobs and died before it reported any.
      kept->set_heir_count(std::max(kept->blobs().count(), kept->heir_count()) +
                           kMaxUnreportedBlobs);
      reply.mutable_blobs()->set_first(kept->blobs().first());
      reply.mutable_blobs()->set_count(kept->heir_count());
      tree.txn().Put(keys::LeaseState(lease), *kept);
      return {};
    }
    reply.set_lease(fresh);
    reply.clear_blobs();
    pb::LeaseState state;
    state.set_seen_revision(tree.txn().revision());
    state.set_of_mount(request.of_mount());
    tree.txn().Put(keys::Lease(reply.lease()));
    tree.txn().Put(keys::LeaseState(reply.lease()), state);
    return {};
  })));
  return reply;
}

Result<pb::RenewLeaseReply> RenewLease(Context& context, const pb::RenewLeaseRequest& request) {
  PCACHE_TRY(Transact(context, [&](Tree& tree) -> Status {
    PCACHE_TRY(CheckLease(tree.txn(), request.lease()));
    pb::LeaseState state =
        PCACHE_TRY(tree.txn().Get<pb::LeaseState>(keys::LeaseState(request.lease()),
                                                  Transaction::Depend::kNo))
            .value_or(pb::LeaseState());
    if (!request.resuming()) {
      state.set_seen_revision(request.seen_revision());
      *state.mutable_held() = request.held();
      if (request.has_blobs()) *state.mutable_blobs() = request.blobs();
    }
    tree.txn().Put(keys::LeaseState(request.lease()), state);
    for (const pb::Caller& fence : request.fences()) {
      PCACHE_TRY(Fence(tree.txn(), request.lease(), fence));
    }
    return {};
  }));
  pb::RenewLeaseReply reply;
  *reply.mutable_link() = context.link;
  return reply;
}

Result<pb::Empty> CloseLease(Context& context, const pb::Caller& caller) {
  PCACHE_TRY(EndLease(context, caller.lease()));
  return pb::Empty();
}

Status EndAllLeases(store::Store& store) {
  for (const keys::Table table : {keys::Table::kLease, keys::Table::kLeaseState,
                                  keys::Table::kReceipt, keys::Table::kLocks}) {
    PCACHE_TRY(DeleteAll(store, keys::Of(table)));
  }
  return {};
}

Status EndLeasesBut(Context& context, std::span<const LeaseId> kept) {
  Transaction txn = PCACHE_TRY(Transaction::Begin(context.store));
  return txn.ForEach(keys::Of(keys::Table::kLease),
                     [&](const store::Record& lease) -> Result<bool> {
                       const LeaseId id = keys::IdOf(lease.key);
                       if (std::ranges::count(kept, id) == 0) PCACHE_TRY(EndLease(context, id));
                       return true;
                     });
}

Result<Holds> ReadHolds(Transaction& txn) {
  Holds holds;
  PCACHE_TRY(txn.ForEach(
      keys::Of(keys::Table::kLeaseState), [&](const store::Record& record) -> Result<bool> {
        const auto state = PCACHE_TRY(Parse<pb::LeaseState>(record.key, record.value));
        holds.seen_by_all = std::min(holds.seen_by_all, state.seen_revision());
        holds.open.insert(state.held().begin(), state.held().end());
        return true;
      }));
  return holds;
}

Status LeaseReaper::Look(Context& context) {
  Transaction txn = PCACHE_TRY(Transaction::Begin(context.store));
  std::map<LeaseId, Sighting> current;
  PCACHE_TRY(txn.ForEach(
      keys::Of(keys::Table::kLeaseState), [&](const store::Record& record) -> Result<bool> {
        const LeaseId lease = keys::IdOf(record.key);
        const Sighting last = sightings_[lease];
        const int silent_looks = last.renewed == record.revision ? last.silent_looks + 1 : 0;
        current[lease] = {record.revision, silent_looks};
        if (last.renewed != 0 && silent_looks == 0) spared_.erase(lease);
        if (silent_looks >= kLooksPerTtl && !spared_.contains(lease)) {
          LogInfo("ending the lease {:016x}, whose client has gone silent", lease);
          PCACHE_TRY(EndLease(context, lease));
        }
        return true;
      }));
  sightings_ = std::move(current);
  return {};
}

}  // namespace pcache::master
