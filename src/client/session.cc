#include "client/session.h"

#include "base/log.h"

namespace pcache::client {
namespace {

constexpr int kSendAttempts = 3;
constexpr Duration kQuickFailure = 200ms;

}  // namespace

Session::Session(rpc::Channel& master, const pb::OpenLeaseReply& opened)
    : master_(master), link_(opened.link()), ttl_(opened.ttl_ns()), lease_(opened.lease()) {}

Session::~Session() {
  pb::Caller caller;
  caller.set_lease(lease());
  // If the master cannot be told, the lease runs out by itself.
  std::ignore = master_.Call(rpc::kCloseLease, caller);
}

Status Session::Renew(Revision seen, const std::vector<Ino>& held) {
  pb::RenewLeaseRequest request;
  request.set_lease(lease());
  request.set_seen_revision(seen);
  request.mutable_held()->Add(held.begin(), held.end());
  Result<pb::RenewLeaseReply> renewed = master_.Call(rpc::kRenewLease, request);
  if (Is(renewed, Code::kLeaseExpired)) return Replace(request.lease());
  PCACHE_TRY(std::move(renewed));
  return {};
}

Status Session::Replace(LeaseId ended) {
  const std::scoped_lock lock(replace_mutex_);
  if (lease() != ended) return {};
  lease_ = PCACHE_TRY(master_.Call(rpc::kOpenLease, {})).lease();
  LogWarning("this client's lease ended; its locks and uncommitted writes are lost");
  return {};
}

Status Session::Invoke(uint32_t method, const rpc::Message& request, pb::Caller& caller,
                       LeaseId lease, rpc::Message& reply) {
  {
    const std::scoped_lock lock(slots_mutex_);
    if (free_slots_.empty()) free_slots_.push_back(slots_++);
    caller.set_slot(free_slots_.back());
    free_slots_.pop_back();
    caller.set_sequence(++sequence_);
  }
  caller.set_lease(lease);

  Status sent;
  for (int attempt = 0; attempt < kSendAttempts; ++attempt) {
    const Instant began = Now();
    rpc::Payload none;
    sent = master_.Invoke(method, request, reply, none);
    // A slow failure has had its retries, by the channel among masters or by the master itself.
    const bool passing = Is(sent, Code::kUnreachable) || Is(sent, Code::kUnavailable);
    if (!passing || Now() - began > kQuickFailure) break;
  }
  const std::scoped_lock lock(slots_mutex_);
  free_slots_.push_back(caller.slot());
  return sent;
}

}  // namespace pcache::client
