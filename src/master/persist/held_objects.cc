#include "master/persist/held_objects.h"

#include "dataset/names.h"
#include "master/keys.h"
#include "master/persist/queue.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

constexpr char kHoldTable[] = "U";
constexpr size_t kHoldsPerScan = 1000;

// Followed by the name of the dataset.
std::string HoldsOn(const pb::Blob& object) {
  return kHoldTable + keys::After(object.key()) + keys::After(object.version());
}

Status PutHold(Tree& tree, const std::string& dataset, pb::HeldObject hold) {
  pb::Blob& object = *hold.mutable_object();
  if (hold.spare_version().empty()) {
    if (PCACHE_TRY(FindHold(tree.txn(), dataset, object))) return {};
    // Work on the key may have been planned already. Work that is queued later sees the hold.
    if (PCACHE_TRY(GetPending(tree, object.key())) || PCACHE_TRY(HasMoves(tree))) {
      return Fail(Code::kWouldBlock, "{} has changes that are not yet persisted", object.key());
    }
  }
  object.set_link(tree.link().id());
  object.set_id(
      dataset::BlobIdOf(object.link(), object.key(), object.version(), object.size()).bytes());
  tree.txn().Put(HoldsOn(object) + dataset, hold);
  return {};
}

}  // namespace

Status ChangeHolds(Context& context, const pb::ChangeHoldsRequest& request) {
  PCACHE_TRY(Transact(context, [&](Tree& tree) -> Status {
    for (const pb::HeldObject& hold : request.hold()) {
      PCACHE_TRY(PutHold(tree, request.name(), hold));
    }
    for (const pb::Blob& object : request.release()) {
      tree.txn().Delete(HoldsOn(object) + request.name());
    }
    return {};
  }));
  return context.store.Sync();
}

Result<pb::ListHoldsReply> ListHolds(Context& context, const pb::ListHoldsRequest& request) {
  Transaction txn = PCACHE_TRY(Transaction::Begin(context.store));
  const auto records =
      PCACHE_TRY(txn.Scan(kHoldTable, kHoldsPerScan, keys::After(request.after())));
  pb::ListHoldsReply reply;
  for (const store::Record& record : records) {
    if (!record.key.ends_with('\0' + request.name())) continue;
    *reply.add_objects() = PCACHE_TRY(Parse<pb::HeldObject>(record.key, record.value)).object();
  }
  if (records.size() == kHoldsPerScan) reply.set_next(records.back().key);
  return reply;
}

Result<std::optional<pb::HeldObject>> FindHold(Transaction& txn, std::string_view dataset,
                                               const pb::Blob& object) {
  return txn.Get<pb::HeldObject>(HoldsOn(object).append(dataset));
}

Result<std::optional<pb::HeldObject>> FindHoldAtRisk(Transaction& txn, const pb::Blob& object) {
  std::optional<pb::HeldObject> at_risk;
  PCACHE_TRY(txn.ForEach(HoldsOn(object), [&](const store::Record& record) -> Result<bool> {
    auto hold = PCACHE_TRY(Parse<pb::HeldObject>(record.key, record.value));
    if (hold.spare_version().empty()) at_risk = std::move(hold);
    return !at_risk;
  }));
  return at_risk;
}

Status NoteSpare(Transaction& txn, const pb::Blob& object, std::string_view spare_key,
                 const std::string& spare_version) {
  return txn.ForEach(HoldsOn(object), [&](const store::Record& record) -> Result<bool> {
    auto hold = PCACHE_TRY(Parse<pb::HeldObject>(record.key, record.value));
    if (hold.spare_key() != spare_key) return true;
    PCACHE_TRY(txn.RevisionOf(record.key));  // So that a hold that has been released stays so.
    hold.set_spare_version(spare_version);
    txn.Put(record.key, hold);
    return false;
  });
}

}  // namespace pcache::master
