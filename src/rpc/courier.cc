#include "rpc/courier.h"

#include "base/text.h"

namespace pcache::rpc {

Courier::Courier(Connection& connection, Fabric* fabric, FabricPeer peer)
    : connection_(connection),
      counter_(connection.stream().is_tcp() ? fabric : nullptr),
      fabric_(connection.stream().is_encrypted() ? nullptr : counter_),
      peer_(peer) {}

void Courier::Invite(pb::FrameHeader& header) const {
  const FabricPeer self = fabric_ != nullptr ? fabric_->self() : FabricPeer();
  header.set_fabric_id(self.id);
  header.set_fabric_kind(self.kind);
}

Result<std::optional<FrameHead>> Courier::Send(pb::FrameHeader& header, const Message* message,
                                               ByteView payload, int descriptor) {
  if (auto lending = fabric_ != nullptr ? fabric_->Lend(peer_, payload) : nullptr) {
    *header.mutable_offer() = lending->offer();
    PCACHE_TRY(connection_.Send(header, message));
    may_have_arrived_ = true;
    Result<FrameHead> heard = connection_.ReceiveAnswer();
    if (!heard) lending->NoteSilence();
    FrameHead answer = PCACHE_TRY(std::move(heard));
    const pb::FrameHeader::Kind kind = answer.header.kind();
    if (kind == pb::FrameHeader::TAKEN) {
      lending->Settle({});
      return std::nullopt;
    }
    if (kind == pb::FrameHeader::REFUSAL || kind == pb::FrameHeader::GOODBYE) return answer;
    if (kind != pb::FrameHeader::RESEND) return Fail(Code::kInvalid, "an offer went unanswered");
    const bool busy = Is(ErrorIn(answer.header), Code::kWouldBlock);
    lending->Settle(Fail(busy ? Code::kWouldBlock : Code::kUnavailable, "{}",
                         Printable(answer.header.error_message().substr(0, 256))));
    lending.reset();
    may_have_arrived_ = false;
    PCACHE_TRY(connection_.SendPayload(payload));
  } else {
    PCACHE_TRY(connection_.Send(header, message, payload, descriptor));
  }
  if (counter_ != nullptr) counter_->CountTcp(payload.size(), 0);
  return std::nullopt;
}

Status Courier::Fetch(const FrameHead& head, ByteBuffer out) {
  if (!head.header.has_offer()) return {};
  if (fabric_ == nullptr) return Fail(Code::kUnsupported, "it has no RDMA");
  return fabric_->Fetch(head.header.offer(), out);
}

Status Courier::Receive(const FrameHead& head, const Status& fetched, ByteBuffer out) {
  if (Is(fetched, Code::kInterrupted)) return fetched;
  if (head.header.has_offer() && fetched) {
    pb::FrameHeader taken;
    taken.set_kind(pb::FrameHeader::TAKEN);
    return connection_.Send(taken);
  }
  if (!fetched)
    PCACHE_TRY(connection_.Send(HeaderOfError(fetched.error(), pb::FrameHeader::RESEND)));
  PCACHE_TRY(connection_.ReceivePayload(out));
  if (counter_ != nullptr) counter_->CountTcp(0, out.size());
  return {};
}

bool Courier::MaySendExcerpt(const pb::FrameHeader& request) const {
  return request.takes_excerpt() && connection_.checksummed() &&
         (fabric_ == nullptr || peer_.id == 0);
}

Status Courier::SendExcerpt(pb::FrameHeader& header, const Message& message,
                            const Excerpt& excerpt) {
  header.set_excerpt(true);
  PCACHE_TRY(connection_.Send(header, message, excerpt));
  if (counter_ != nullptr) counter_->CountTcp(excerpt.range.length, 0);
  return {};
}

Result<bool> Courier::ReceiveExcerpt(ByteBuffer out) {
  const bool intact = PCACHE_TRY(connection_.ReceiveIfIntact(out));
  if (counter_ != nullptr) counter_->CountTcp(0, out.size());
  return intact;
}

}  // namespace pcache::rpc
