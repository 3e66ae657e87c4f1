#pragma once

#include <optional>

#include "rpc/frame.h"
#include "rpc/rdma/fabric.h"

namespace pcache::rpc {

// Takes the payloads of one call across a connection: by RDMA where both ends can, and otherwise,
// or if that fails, on the connection itself. So the fabric's trouble never fails a call.
// Its failures are the connection's. docs/formats/wire.md has the steps.
class Courier {
 public:
  // `fabric` may be null.
  Courier(Connection& connection, Fabric* fabric, FabricPeer peer);

  [[nodiscard]] static FabricPeer PeerIn(const pb::FrameHeader& header) {
    return {header.fabric_id(), header.fabric_kind()};
  }
  // Tells the peer that this end takes offers, if it does.
  void Invite(pb::FrameHeader& header) const;

  // As Connection::Send. Returns what the peer said instead of taking an offer, if it did.
  [[nodiscard]] Result<std::optional<FrameHead>> Send(pb::FrameHeader& header,
                                                      const Message* message, ByteView payload,
                                                      int descriptor = -1);

  // After Send has failed: whether the peer may have all of the frame even so.
  [[nodiscard]] bool may_have_arrived() const { return may_have_arrived_; }

  // The two steps of receiving a frame's payload. The first leaves the connection alone.
  [[nodiscard]] Status Fetch(const FrameHead& head, ByteBuffer out);
  [[nodiscard]] Status Receive(const FrameHead& head, const Status& fetched, ByteBuffer out);

  // Whether a request may be answered with an excerpt. RDMA is the better way, if both ends have
  // it.
  [[nodiscard]] bool MaySendExcerpt(const pb::FrameHeader& request) const;
  [[nodiscard]] Status SendExcerpt(pb::FrameHeader& header, const Message& message,
                                   const Excerpt& excerpt);
  // False if the bytes are not what they should be.
  [[nodiscard]] Result<bool> ReceiveExcerpt(ByteBuffer out);

 private:
  Connection& connection_;
  Fabric* const counter_;  // Null on a Unix socket.
  Fabric* const fabric_;   // And under TLS, since RDMA would send the bytes in the clear.
  const FabricPeer peer_;
  bool may_have_arrived_ = false;
};

}  // namespace pcache::rpc
