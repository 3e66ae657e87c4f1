#include "client/session.h"

#include "base/log.h"
#include "proto/estate.pb.h"

namespace pcache::client {
namespace {

constexpr int kSendAttempts = 3;
constexpr Duration kQuickFailure = 200ms;
// Each is a write in the renewal's transaction.
constexpr int kMaxFencesPerRenewal = 32;
// So that a successor's requests come after all of its predecessor's.
constexpr int kSequenceBitsPerGeneration = 44;

}  // namespace

Session::Session(rpc::Channel& master, pb::OpenLeaseRequest request,
                 const pb::OpenLeaseReply& opened, WorkerId home, Estate* estate)
    : master_(master),
      request_(std::move(request)),
      link_(opened.link()),
      ttl_(opened.ttl_ns()),
      estate_(estate),
      blobs_(home, opened.blobs()),
      lease_(opened.lease()),
      note_(estate, Estate::Kind::kLease),
      sequence_(estate != nullptr ? uint64_t{estate->generation()} << kSequenceBitsPerGeneration
                                  : 0) {
  NoteLease();
  Adopt(link_, opened.grant(), Now());
}

Session::~Session() {
  if (resuming()) return;  // The next daemon may do better.
  pb::Caller caller;
  caller.set_lease(lease());
  // If the master cannot be told, the lease runs out by itself.
  std::ignore = master_.Call(rpc::kCloseLease, caller);
}

void Session::NoteLease() {
  pb::LeaseNote note;
  note.set_lease(lease());
  note_.Write(note);
}

void Session::Adopt(const pb::Link& link, const std::string& grant, Instant asked) {
  read_only_ = link.read_only();
  write_through_ = link.write_through();
  auto_warm_ = link.auto_warm();
  grant_ = grant;
  // The master counts from when it heard us, and by another clock.
  sure_until_ = std::max(sure_until_, asked + (ttl_ * 4 / 5));
}

std::string Session::grant() const {
  const std::scoped_lock lock(mutex_);
  return grant_;
}

bool Session::IsSureOf(LeaseId lease) const {
  const std::scoped_lock lock(mutex_);
  return lease == lease_ && Now() < sure_until_;
}

Status Session::Renew(Revision seen, const std::vector<Ino>& held, bool resuming) {
  pb::RenewLeaseRequest request;
  request.set_resuming(resuming);
  request.set_lease(lease());
  request.set_seen_revision(seen);
  request.mutable_held()->Add(held.begin(), held.end());
  // In this order: a blob is finished only after the fence that it needs has been noted.
  const uint64_t finished = blobs_.finished();
  *request.mutable_blobs() = blobs_.Report();
  std::unique_lock lock(mutex_);
  for (const auto& [slot, sequence] : fences_) {
    if (request.fences_size() == kMaxFencesPerRenewal) {
      request.clear_blobs();
      break;
    }
    pb::Caller& fence = *request.add_fences();
    fence.set_slot(slot);
    fence.set_sequence(sequence);
  }
  lock.unlock();

  const Instant asked = Now();
  Result<pb::RenewLeaseReply> renewed = master_.Call(rpc::kRenewLease, request);
  if (Is(renewed, Code::kLeaseExpired)) return Replace(request.lease());
  const pb::RenewLeaseReply reply = PCACHE_TRY(std::move(renewed));
  lock.lock();
  if (request.lease() != lease_) return {};
  Adopt(reply.link(), reply.grant(), asked);
  if (request.has_blobs() && !resuming) reported_ = finished;
  for (const pb::Caller& fence : request.fences()) {
    const auto found = fences_.find(fence.slot());
    if (found != fences_.end() && found->second == fence.sequence()) fences_.erase(found);
  }
  return {};
}

Status Session::Replace(LeaseId ended) {
  const std::scoped_lock replacing(replace_mutex_);
  if (lease() != ended) return {};
  const Instant asked = Now();
  const pb::OpenLeaseReply opened = PCACHE_TRY(master_.Call(rpc::kOpenLease, request_));
  LogWarning("this client's lease ended; its locks and uncommitted writes are lost");
  const std::scoped_lock lock(mutex_);
  Adopt(opened.link(), opened.grant(), asked);
  lease_ = opened.lease();
  NoteLease();
  return {};
}

pb::Caller Session::Reserve(LeaseId lease) {
  const std::scoped_lock lock(mutex_);
  if (free_slots_.empty()) free_slots_.push_back(slots_++);
  pb::Caller caller;
  caller.set_lease(lease);
  caller.set_slot(free_slots_.back());
  free_slots_.pop_back();
  caller.set_sequence(++sequence_);
  return caller;
}

void Session::Free(const pb::Caller& caller, bool succeeded) {
  const std::scoped_lock lock(mutex_);
  if (!succeeded) fences_[caller.slot()] = ++sequence_;
  free_slots_.push_back(caller.slot());
}

void Session::Fence(uint32_t slot) {
  const std::scoped_lock lock(mutex_);
  fences_[slot] = ++sequence_;
}

void Session::SkipSlot(uint32_t slot) {
  const std::scoped_lock lock(mutex_);
  slots_ = std::max(slots_, slot + 1);
}

Status Session::Invoke(uint32_t method, const rpc::Message& request, rpc::Message& reply) {
  for (int attempt = 1;; ++attempt) {
    const Instant began = Now();
    rpc::Payload none;
    Status sent = master_.Invoke(method, request, reply, none);
    // A slow failure has had its retries: the master's of the origin, or ours of the other masters.
    const bool passing = Is(sent, Code::kUnavailable) || Is(sent, Code::kUnreachable);
    if (!passing || attempt == kSendAttempts || Now() - began > kQuickFailure) return sent;
  }
}

}  // namespace pcache::client
