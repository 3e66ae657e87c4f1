#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "base/clock.h"
#include "base/ids.h"
#include "rpc/master_methods.h"

namespace pcache::client {

// A client's standing with the master: its lease, and the ids that make its requests safe to
// repeat. Thread-safe.
class Session {
 public:
  Session(rpc::Channel& master, const pb::OpenLeaseReply& opened);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  [[nodiscard]] rpc::Channel& master() const { return master_; }
  [[nodiscard]] const pb::Link& link() const { return link_; }
  [[nodiscard]] Duration ttl() const { return ttl_; }
  [[nodiscard]] LeaseId lease() const { return lease_; }

  // Takes a new lease if the old one has ended. Whatever belonged to that one stays lost.
  [[nodiscard]] Status Renew(Revision seen, const std::vector<Ino>& held);

  // Sends a change under `lease`, and again with the same id while its fate is unknown.
  template <typename Request, typename Reply>
  [[nodiscard]] Result<Reply> Send(rpc::Method<Request, Reply> method, Request request,
                                   LeaseId lease) {
    Reply reply;
    PCACHE_TRY(Invoke(method.id, request, *request.mutable_caller(), lease, reply));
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

 private:
  Status Invoke(uint32_t method, const rpc::Message& request, pb::Caller& caller, LeaseId lease,
                rpc::Message& reply);
  Status Replace(LeaseId ended);

  rpc::Channel& master_;
  const pb::Link link_;
  const Duration ttl_;
  std::atomic<LeaseId> lease_;
  std::mutex replace_mutex_;

  std::mutex slots_mutex_;  // Guards the three below.
  std::vector<uint32_t> free_slots_;
  uint32_t slots_ = 0;
  uint64_t sequence_ = 0;
};

}  // namespace pcache::client
