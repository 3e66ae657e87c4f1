#pragma once

#include <map>
#include <span>
#include <unordered_set>

#include "master/context.h"
#include "master/transaction.h"
#include "proto/master.pb.h"

namespace pcache::master {

[[nodiscard]] Result<pb::OpenLeaseReply> OpenLease(Context& context,
                                                   const pb::OpenLeaseRequest& request);
[[nodiscard]] Result<pb::RenewLeaseReply> RenewLease(Context& context,
                                                     const pb::RenewLeaseRequest& request);
[[nodiscard]] Result<pb::Empty> CloseLease(Context& context, const pb::Caller& caller);

[[nodiscard]] Status EndAllLeases(store::Store& store);
[[nodiscard]] Status EndLeasesBut(Context& context, std::span<const LeaseId> kept);

// What the live leases have said about unlinked files.
struct Holds {
  Revision seen_by_all = UINT64_MAX;
  std::unordered_set<Ino> open;
};
[[nodiscard]] Result<Holds> ReadHolds(Transaction& txn);

// Ends the leases that have gone silent. It counts its own looks rather than reading a clock, so
// that a master which was paused does not blame its clients. For one thread.
class LeaseReaper {
 public:
  static constexpr int kLooksPerTtl = 10;

  // These are not ended before their next renewal, since their heir starts after the cache does.
  void Spare(std::span<const LeaseId> leases) { spared_ = {leases.begin(), leases.end()}; }
  [[nodiscard]] Status Look(Context& context);

 private:
  struct Sighting {
    Revision renewed = 0;
    int silent_looks = 0;
  };

  std::map<LeaseId, Sighting> sightings_;
  std::set<LeaseId> spared_;
};

}  // namespace pcache::master
