#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "store/etcd/etcd.pb.h"
#include "store/etcd/etcd_store.h"
#include "store/etcd/grpc.h"
#include "store/etcd/url.h"

namespace pcache::store::etcd {

// Calls the members of one etcd cluster: one of them for as long as it answers, then the next. Logs
// in when it must. Thread-safe.
//
// Failures are kUnreachable when no member answered in time, kDenied, kNoSpace, kTooLarge, and
// kStale for a revision that etcd does not have.
class Client {
 public:
  // Counts the moves from member to member.
  using Turn = uint64_t;

  // Checks the options, but does not connect.
  [[nodiscard]] static Result<std::unique_ptr<Client>> New(const EtcdOptions& options, Url url);
  Client(EtcdOptions options, Url url);

  [[nodiscard]] size_t members() const { return url_.endpoints.size(); }
  [[nodiscard]] const std::string& endpoint(size_t member) const { return url_.endpoints[member]; }
  [[nodiscard]] Duration patience() const { return options_.patience; }
  // How long one member has for a small request, so that two silent ones leave time for a third.
  [[nodiscard]] Duration attempt() const { return options_.patience * 2 / 5; }

  [[nodiscard]] Turn turn() const { return turn_; }
  [[nodiscard]] size_t MemberAt(Turn turn) const { return turn % members(); }
  // Gives up on the member and connection of that turn, unless someone already has.
  void Abandon(Turn turn, std::string_view reason);
  // For callers whose own wait ran out: kUnreachable, with the latest cause.
  [[nodiscard]] std::unexpected<Error> Unreachable();

  // Linearizable. `extra` is added to every deadline, for a request that is much work.
  [[nodiscard]] Result<pb::RangeReply> Range(const pb::RangeRequest& request, Duration extra = 0s);
  // Sent again only if it surely had no effect. After kUnreachable or kNoSpace it may have had one.
  [[nodiscard]] Result<pb::TxnReply> Txn(const pb::TxnRequest& request);
  // Passes replies to `receive` until either fails, or with kInterrupted once the turn is over.
  [[nodiscard]] Status Watch(Turn turn, const pb::WatchRequest& request,
                             const std::function<Status(pb::WatchReply&)>& receive);

  [[nodiscard]] Result<pb::AlarmReply> Alarm(const pb::AlarmRequest& request);
  [[nodiscard]] Result<pb::StatusReply> StatusOfAny();
  // These ask one member, once.
  [[nodiscard]] Result<pb::StatusReply> StatusOf(size_t member);
  [[nodiscard]] Status Compact(size_t member, const pb::CompactRequest& request);
  [[nodiscard]] Status Defragment(size_t member);

 private:
  using Message = google::protobuf::MessageLite;
  struct Request;
  struct Failure;
  using Outcome = std::expected<void, Failure>;

  Status CallAny(const Request& request, Duration extra = 0s);
  Status CallOne(size_t member, const Request& request, Duration timeout);
  Outcome Attempt(size_t member, const Request& request, Instant deadline);
  Outcome LogIn(GrpcChannel& channel, Instant deadline);
  Outcome Send(GrpcChannel& channel, const Request& request, Instant deadline);
  [[nodiscard]] Failure Classify(const GrpcError& error) const;

  Result<std::shared_ptr<GrpcChannel>> ChannelTo(size_t member);
  void Disconnect(size_t member);
  void MoveOn(Turn turn, std::string_view reason);
  GrpcCall::Headers Headers();

  const EtcdOptions options_;
  const Url url_;
  std::atomic<Turn> turn_ = 0;

  std::mutex mutex_;  // Guards everything below.
  std::vector<std::shared_ptr<GrpcChannel>> channels_;
  std::string token_;
  std::string trouble_;
};

}  // namespace pcache::store::etcd
