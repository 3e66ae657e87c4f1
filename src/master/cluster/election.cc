#include "master/cluster/election.h"

#include "base/cancel.h"
#include "base/hash.h"
#include "base/log.h"
#include "master/cluster/registry.h"
#include "master/keys.h"

namespace pcache::master {
namespace {

constexpr Duration kElectionLook = 100ms;
// Until then, a leader that cannot reach the store may be no worse off than the others.
constexpr Duration kUnrenewedTerm = 10s;
constexpr Duration kResignationTime = 2s;

}  // namespace

Election::Election(store::Store& store, uint64_t self, ClusterMaster::Lead lead,
                   std::atomic<bool>& leading)
    : store_(store), self_(self), lead_(std::move(lead)), leading_(leading) {
  duty_keeper_.emplace("leader", [this] {
    RunDuties();
    return 1s;
  });
  contender_.emplace("election", [this] { return Step(); });
}

Election::~Election() {
  contender_.reset();
  duty_keeper_.reset();
  leading_ = false;
  const CancelScope hurry([deadline = Now() + kResignationTime] { return Now() > deadline; });
  // If this fails, the others take over a little later.
  if (term_ != 0) std::ignore = Resign();
  duties_.reset();
}

Duration Election::Step() {
  const LeaseId before = term_;
  if (!Contend() && Now() - seen_at_ > kUnrenewedTerm) term_ = 0;
  if (term_ != before) {
    LogInfo("this master {}", term_ != 0 ? "now leads" : "no longer leads");
    leading_ = term_ != 0;
    duty_keeper_->Wake();
  }
  return term_ != 0 ? kRenewal : kElectionLook;
}

Status Election::Contend() {
  Transaction txn = PCACHE_TRY(Transaction::Begin(store_));
  const Revision written = PCACHE_TRY(txn.RevisionOf(registry_keys::kLeader));
  if (std::exchange(seen_, written) != written) seen_at_ = Now();
  const auto leader =
      PCACHE_TRY(txn.Get<pb::Leader>(registry_keys::kLeader)).value_or(pb::Leader());
  if (term_ != 0 && leader.term() == term_) {
    txn.Put(registry_keys::kLeader, leader);
    PCACHE_TRY(txn.Commit());
    return {};
  }
  term_ = 0;
  const bool vacant = written == 0 || leader.master() == self_ || Now() - seen_at_ > kTakeover;
  return vacant ? Take(txn, leader) : Status();
}

Status Election::Take(Transaction& txn, const pb::Leader& previous) {
  pb::Leader leader;
  leader.set_master(self_);
  leader.set_term(Random64() | 1);
  txn.Put(registry_keys::kLeader, leader);
  txn.Delete(keys::Lease(previous.term()));
  txn.Put(keys::Lease(leader.term()));
  PCACHE_TRY(txn.Commit());
  term_ = leader.term();
  seen_at_ = Now();
  return {};
}

Status Election::Resign() {
  Transaction txn = PCACHE_TRY(Transaction::Begin(store_));
  const auto leader = PCACHE_TRY(txn.Get<pb::Leader>(registry_keys::kLeader));
  if (!leader || leader->term() != term_) return {};
  txn.Delete(registry_keys::kLeader);
  txn.Delete(keys::Lease(term_));
  PCACHE_TRY(txn.Commit());
  return {};
}

void Election::RunDuties() {
  const LeaseId term = term_;
  if (term == duties_term_) return;
  duties_.reset();
  duties_term_ = term;
  if (term != 0) duties_ = lead_(term);
}

}  // namespace pcache::master
