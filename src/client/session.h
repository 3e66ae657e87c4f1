#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "base/clock.h"
#include "base/estate.h"
#include "base/ids.h"
#include "client/blob_ledger.h"
#include "client/once.h"
#include "rpc/master_methods.h"

namespace pcache::client {

// A client's standing with the master: its lease, the blobs that it writes under it, and the ids
// that make its requests safe to repeat. Thread-safe.
class Session {
 public:
  // `home` is the worker on this node, in a cluster. `estate` may be null.
  Session(rpc::Channel& master, pb::OpenLeaseRequest request, const pb::OpenLeaseReply& opened,
          WorkerId home, Estate* estate);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  [[nodiscard]] rpc::Channel& master() const { return master_; }
  // As it was at first. The next three follow its changes.
  [[nodiscard]] const pb::Link& link() const { return link_; }
  [[nodiscard]] bool read_only() const { return read_only_; }
  [[nodiscard]] bool write_through() const { return write_through_; }
  [[nodiscard]] bool auto_warm() const { return auto_warm_; }
  [[nodiscard]] Estate* estate() const { return estate_; }
  [[nodiscard]] bool resuming() const { return estate_ != nullptr && estate_->resuming(); }
  [[nodiscard]] bool in_cluster() const { return link_.number() != 0; }
  [[nodiscard]] Duration ttl() const { return ttl_; }
  [[nodiscard]] LeaseId lease() const { return lease_; }
  // What lets a key write under the lease.
  [[nodiscard]] std::string grant() const;
  [[nodiscard]] BlobLedger& blobs() { return blobs_; }

  // False if the master may have ended it.
  [[nodiscard]] bool IsSureOf(LeaseId lease) const;
  // Whether a cluster's workers are keeping blobs only because the master has not heard from us.
  [[nodiscard]] bool has_news() const { return in_cluster() && blobs_.finished() > reported_; }

  // Takes a new lease if the old one has ended. Whatever belonged to that one stays lost.
  [[nodiscard]] Status Renew(Revision seen, const std::vector<Ino>& held, bool resuming);

  // An id for one change. However often it is sent with that, it takes effect at most once.
  [[nodiscard]] pb::Caller Reserve(LeaseId lease);
  // Gives the id back. Unless the change `succeeded`, a copy of it may still be on its way; the
  // master then refuses that from before it hears of any blob that is finished later.
  void Free(const pb::Caller& caller, bool succeeded);
  // The same refusal, for a slot of an earlier client of this lease.
  void Fence(uint32_t slot);
  // Keeps Reserve from giving out such a slot. Call it before the first Reserve.
  void SkipSlot(uint32_t slot);

  // Sends a change whose id is reserved.
  template <typename Request, typename Reply>
  [[nodiscard]] Result<Reply> SendReserved(rpc::Method<Request, Reply> method,
                                           const Request& request) {
    Reply reply;
    PCACHE_TRY(Invoke(method.id, request, reply));
    return reply;
  }

  // Sends a change under `lease`.
  template <typename Request, typename Reply>
  [[nodiscard]] Result<Reply> Send(rpc::Method<Request, Reply> method, Request request,
                                   LeaseId lease) {
    *request.mutable_caller() = Reserve(lease);
    Result<Reply> reply = SendReserved(method, request);
    Free(request.caller(), reply.has_value());
    return reply;
  }

  // For a change that is good under any lease.
  template <typename Request, typename Reply>
  [[nodiscard]] Result<Reply> Send(rpc::Method<Request, Reply> method, const Request& request) {
    const LeaseId first = lease();
    Result<Reply> reply = Send(method, request, first);
    if (!Is(reply, Code::kLeaseExpired)) return reply;
    PCACHE_TRY(Replace(first));
    return Send(method, request, lease());
  }

  // The same, under the id of this thread's Once if it has one.
  template <typename Request, typename Reply>
  [[nodiscard]] Result<Reply> SendOnce(rpc::Method<Request, Reply> method, Request request) {
    if (const Once* once = Once::Take()) {
      pb::Caller& caller = *request.mutable_caller();
      caller.set_lease(lease());
      caller.set_slot(kFirstOnceSlot + once->slot);
      caller.set_sequence(once->sequence);
      Result<Reply> reply = SendReserved(method, request);
      if (!Is(reply, Code::kLeaseExpired)) return reply;
    }
    return Send(method, request);
  }

 private:
  static constexpr uint32_t kFirstOnceSlot = 1U << 31;

  void NoteLease();
  Status Invoke(uint32_t method, const rpc::Message& request, rpc::Message& reply);
  Status Replace(LeaseId ended);
  // Needs mutex_.
  void Adopt(const pb::Link& link, const std::string& grant, Instant asked);

  rpc::Channel& master_;
  const pb::OpenLeaseRequest request_;  // For the next lease, should this one end.
  const pb::Link link_;
  const Duration ttl_;
  Estate* const estate_;
  BlobLedger blobs_;
  std::atomic<LeaseId> lease_;  // Changed under both locks.
  std::atomic<bool> read_only_;
  std::atomic<bool> write_through_;
  std::atomic<bool> auto_warm_;
  std::atomic<uint64_t> reported_ = 0;  // How many finished blobs the master knows of.
  std::mutex replace_mutex_;

  mutable std::mutex mutex_;  // Taken after replace_mutex_. Guards everything below.
  Estate::Note note_;
  std::string grant_;
  Instant sure_until_;
  std::vector<uint32_t> free_slots_;
  uint32_t slots_ = 0;
  uint64_t sequence_ = 0;
  std::map<uint32_t, uint64_t> fences_;  // By slot, until the master has them.
};

}  // namespace pcache::client
