#include "master/keys.h"
#include "master/ops/ops.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

constexpr int kMaxLocksPerFile = 10'000;

bool Overlap(const pb::Lock& a, const pb::Lock& b) {
  return a.flock() == b.flock() && a.first() <= b.last() && b.first() <= a.last();
}

bool SameHolder(const pb::Lock& a, const pb::Lock& b) {
  return a.flock() == b.flock() && a.lease() == b.lease() && a.owner() == b.owner();
}

bool Conflict(const pb::Lock& held, const pb::Lock& wanted) {
  return wanted.type() != pb::Lock::UNLOCK && Overlap(held, wanted) && !SameHolder(held, wanted) &&
         (held.type() == pb::Lock::EXCLUSIVE || wanted.type() == pb::Lock::EXCLUSIVE);
}

// Adds to `kept` what is left of `held`, or widens `wanted` to take it in.
void Combine(const pb::Lock& held, pb::Lock& wanted, pb::Locks& kept) {
  const bool adjoins = held.first() <= wanted.last() + 1 && wanted.first() <= held.last() + 1;
  if (SameHolder(held, wanted) && adjoins && held.type() == wanted.type()) {
    wanted.set_first(std::min(wanted.first(), held.first()));
    wanted.set_last(std::max(wanted.last(), held.last()));
  } else if (!SameHolder(held, wanted) || !Overlap(held, wanted)) {
    *kept.add_locks() = held;
  } else {
    if (held.first() < wanted.first()) (*kept.add_locks() = held).set_last(wanted.first() - 1);
    if (held.last() > wanted.last()) (*kept.add_locks() = held).set_first(wanted.last() + 1);
  }
}

}  // namespace

Result<pb::LockReply> Lock(Context& context, const pb::LockRequest& request) {
  if (request.lock().first() > request.lock().last() || request.lock().last() > INT64_MAX) {
    return Fail(Code::kInvalid, "the lock's range is not valid");
  }
  const std::string key = keys::Of(keys::Table::kLocks, request.ino());
  pb::LockReply reply;
  PCACHE_TRY(TransactOnce(context, request.caller(), reply, [&](Tree& tree) -> Status {
    pb::Lock wanted = request.lock();
    wanted.set_lease(request.caller().lease());
    const pb::Locks locks = PCACHE_TRY(tree.txn().Get<pb::Locks>(key)).value_or(pb::Locks());
    pb::Locks kept;
    for (const pb::Lock& held : locks.locks()) {
      // A lease that has ended never comes back, so its locks need no condition.
      if (!PCACHE_TRY(tree.txn().Has(keys::Lease(held.lease()), Transaction::Depend::kNo)))
        continue;
      if (Conflict(held, wanted)) {
        *reply.mutable_conflict() = held;
        return {};
      }
      Combine(held, wanted, kept);
    }
    if (request.test()) return {};
    if (wanted.type() != pb::Lock::UNLOCK) {
      if (kept.locks_size() >= kMaxLocksPerFile) {
        return Fail(Code::kNoSpace, "a file may have {} locks", kMaxLocksPerFile);
      }
      *kept.add_locks() = wanted;
    }
    if (kept.locks().empty()) {
      tree.txn().Delete(key);
    } else {
      tree.txn().Put(key, kept);
    }
    return {};
  }));
  return reply;
}

}  // namespace pcache::master
