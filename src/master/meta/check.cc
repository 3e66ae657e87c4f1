#include "master/meta/check.h"

#include "base/cancel.h"
#include "master/keys.h"
#include "master/meta/examine.h"
#include "master/persist/queue.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

constexpr int kMaxFaultsListed = 1000;
// Some chores leave a stray record for a moment, between two commits.
constexpr Duration kSecondLookPause = 1s;

using Look = std::function<Result<std::vector<Fault>>(Tree&)>;

// Looks again in a transaction of its own, and reports what is still wrong.
Status Confirm(Context& context, const Look& look, bool repair, pb::CheckReply& reply) {
  std::vector<Fault> faults;
  PCACHE_TRY(Transact(context, [&](Tree& tree) -> Status {
    faults = PCACHE_TRY(look(tree));
    for (const Fault& fault : faults) {
      if (repair && fault.repair) PCACHE_TRY(fault.repair());
    }
    return {};
  }));
  for (const Fault& fault : faults) {
    const bool repaired = repair && fault.repair;
    reply.set_fault_count(reply.fault_count() + 1);
    reply.set_repaired_count(reply.repaired_count() + (repaired ? 1 : 0));
    reply.set_leaked_bytes(reply.leaked_bytes() + fault.leaked_bytes);
    if (reply.faults_size() >= kMaxFaultsListed) continue;
    pb::CheckReply::Fault& listed = *reply.add_faults();
    listed.set_detail(fault.detail);
    listed.set_repairable(fault.repair != nullptr);
    listed.set_repaired(repaired);
  }
  return {};
}

Look LookAtRecord(std::string key) {
  return [key = std::move(key)](Tree& tree) -> Result<std::vector<Fault>> {
    if (!PCACHE_TRY(tree.txn().Has(key))) return {};
    return Examine(tree, PCACHE_TRY(tree.txn().Scan(key, 1)).front());
  };
}

Status FindSuspectRecords(Context& context, std::vector<Look>& suspects, pb::CheckReply& reply) {
  Transaction txn = PCACHE_TRY(Transaction::Begin(context.store));
  const Findings none;
  Tree tree(context, txn, none);
  for (char table = 'A'; table <= 'z'; ++table) {
    PCACHE_TRY(txn.ForEach({table}, [&](const store::Record& record) -> Result<bool> {
      if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
      reply.set_records(reply.records() + 1);
      if (!PCACHE_TRY(Examine(tree, record)).empty()) suspects.push_back(LookAtRecord(record.key));
      return true;
    }));
  }
  return {};
}

// A copy is made, and then recorded, while its source's key is claimed.
Result<std::vector<Fault>> LookAtCopy(Tree& tree, const origin::Object& copy) {
  const auto is_claimed = [](std::string_view, const pb::Pending& pending) {
    return pending.lease() != 0;
  };
  if (PCACHE_TRY(tree.txn().HasAny(keys::ObjectUses(tree.link().id(), copy.key))) ||
      PCACHE_TRY(GetPending(tree, copy.key)) || PCACHE_TRY(AnyPending(tree, {}, is_claimed)) ||
      Is(tree.context().origin->Head(copy.key), Code::kNotFound)) {
    return {};
  }
  return std::vector<Fault>{{fmt::format("nothing needs the origin's {}", copy.key),
                             [&tree, key = copy.key] { return Queue(tree).Remove(key); },
                             copy.size}};
}

Status FindSuspectCopies(Context& context, std::vector<Look>& suspects) {
  const auto own = PCACHE_TRY(Compute<std::string>(context, PreservedPrefix));
  origin::ListRequest request{.prefix = std::string(kPreservedPrefix)};
  do {
    Result<origin::ListPage> page = context.origin->List(request);
    if (Is(page, Code::kDenied)) return {};
    if (!page) return Wrap(page.error(), "look for leaked copies in the origin");
    for (origin::Object& copy : page->objects) {
      if (!copy.key.starts_with(own)) continue;
      suspects.emplace_back(
          [copy = std::move(copy)](Tree& tree) { return LookAtCopy(tree, copy); });
    }
    request.token = page->next_token;
  } while (!request.token.empty());
  return {};
}

}  // namespace

Result<pb::CheckReply> CheckLink(Context& context, const pb::CheckRequest& request) {
  pb::CheckReply reply;
  std::vector<Look> suspects;
  PCACHE_TRY(FindSuspectRecords(context, suspects, reply));
  if (!context.link.read_only()) PCACHE_TRY(FindSuspectCopies(context, suspects));
  if (!suspects.empty()) PCACHE_TRY(SleepFor(kSecondLookPause));
  for (const Look& look : suspects) PCACHE_TRY(Confirm(context, look, request.repair(), reply));
  PCACHE_TRY(context.store.Sync());
  return reply;
}

}  // namespace pcache::master
