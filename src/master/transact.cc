#include "master/transact.h"

#include <thread>

#include "base/hash.h"
#include "master/keys.h"
#include "master/listing/lister.h"
#include "master/rules/enforce.h"

namespace pcache::master {
namespace {

constexpr int kMaxAttempts = 1000;
constexpr int kAttemptsBeforeBackoff = 4;

enum class Expect : bool { kAnything, kWrites };

Result<Revision> RunUntilCommitted(Context& context, Expect expect, const Body& body) {
  Findings findings;
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    std::optional<Errand> errand;
    {
      Transaction txn = PCACHE_TRY(attempt == 0 && expect == Expect::kWrites
                                       ? Transaction::BeginToWrite(context.store)
                                       : Transaction::Begin(context.store));
      Tree tree(context, txn, findings);
      Status done = body(tree);
      errand = tree.errand();
      if (txn.guessing() && (errand || !done || !txn.has_writes())) continue;
      if (!errand) {
        PCACHE_TRY(std::move(done));
        Result<Revision> committed = txn.Commit();
        const bool refused = Is(committed, Code::kNoSpace) || Is(committed, Code::kTooLarge);
        if (!Is(committed, Code::kConflict) && !(refused && txn.guessing())) return committed;
      }
    }
    if (errand) {
      PCACHE_TRY(context.lister->Run(*errand, findings));
    } else if (attempt >= kAttemptsBeforeBackoff) {
      std::this_thread::sleep_for(std::chrono::microseconds(Random64() % (50U * attempt)));
    }
  }
  return Fail(Code::kUnavailable, "gave up after losing {} races in the store", kMaxAttempts);
}

// Runs `body` unless its receipt shows that it has run, and then takes `reply` from there.
Status RunOnce(Tree& tree, const pb::Caller& caller, Repeat repeat, rpc::Message& reply,
               const Body& body) {
  const std::string key = keys::Of(keys::Table::kReceipt, caller.lease(), BigEndian(caller.slot()));
  PCACHE_TRY(CheckLease(tree.txn(), caller.lease()));
  pb::Receipt receipt = PCACHE_TRY(tree.txn().Get<pb::Receipt>(key)).value_or(pb::Receipt());
  if (receipt.sequence() >= caller.sequence()) {
    if (receipt.sequence() == caller.sequence() && reply.ParseFromString(receipt.reply()))
      return {};
    return Fail(Code::kStale, "the caller has given up on this request");
  }
  reply.Clear();
  PCACHE_TRY(body(tree));
  if (repeat == Repeat::kHarmless || !tree.txn().has_writes()) return {};
  receipt.set_sequence(caller.sequence());
  receipt.set_reply(reply.SerializeAsString());
  tree.txn().Put(key, receipt);
  return {};
}

}  // namespace

Result<Revision> Transact(Context& context, const Body& body) {
  return RunUntilCommitted(context, Expect::kAnything, body);
}

Result<Revision> TransactOnce(Context& context, const pb::Caller& caller, rpc::Message& reply,
                              const Body& body) {
  return RunUntilCommitted(context, Expect::kWrites, [&](Tree& tree) {
    return RunOnce(tree, caller, Repeat::kHarmful, reply, body);
  });
}

Result<pb::NodeReply> Mutate(Context& context, const pb::Caller& caller,
                             const std::function<Result<Child>(Tree&)>& body, Repeat repeat) {
  if (context.link.read_only()) return Fail(Code::kReadOnly, "the link is read-only");
  // Only the node's name goes in the receipt: its inode may be large, and may change before a
  // repeat.
  pb::NodeRef changed;
  pb::NodeReply reply;
  const Body change = [&](Tree& tree) -> Status {
    Child child = PCACHE_TRY(body(tree));
    PCACHE_TRY(EnforceRules(tree));
    changed.set_ino(child.inode.ino());
    changed.set_name(child.name);
    if (!child.inode.names().empty()) changed.set_parent(child.inode.names(0).parent());
    *reply.mutable_node() = PCACHE_TRY(tree.Describe(std::move(child)));
    reply.set_valid_ns(tree.valid_ns());
    return {};
  };
  const Revision revision = PCACHE_TRY(RunUntilCommitted(context, Expect::kWrites, [&](Tree& tree) {
    reply.Clear();  // An attempt that lost to a repeat of itself made a node that never was.
    return RunOnce(tree, caller, repeat, changed, change);
  }));
  reply.set_revision(revision);
  if (reply.has_node()) return reply;

  reply.set_revision(PCACHE_TRY(Transact(context, [&](Tree& tree) -> Status {
    Result<Child> child = tree.Load(changed, Freshness::kAny);
    if (Is(child, Code::kStale)) return {};
    *reply.mutable_node() = PCACHE_TRY(tree.Describe(PCACHE_TRY(std::move(child))));
    return {};
  })));
  return reply;
}

Status CheckLease(Transaction& txn, LeaseId lease) {
  if (PCACHE_TRY(txn.Has(keys::Lease(lease)))) return {};
  return Fail(Code::kLeaseExpired, "this client was silent for too long, and its lease has ended");
}

}  // namespace pcache::master
