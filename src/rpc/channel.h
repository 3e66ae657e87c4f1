#pragma once

#include <google/protobuf/message_lite.h>

#include <cstdint>
#include <memory>

#include "base/bytes.h"
#include "base/ids.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace pcache::rpc {

using Message = google::protobuf::MessageLite;

// Ties a method's number on the wire to its message types.
template <typename RequestType, typename ReplyType>
struct Method {
  using Request = RequestType;
  using Reply = ReplyType;
  uint32_t id;
};

// Bytes of a file that the kernel sends with no copy, under the CRC32C that they should have. If
// they turn out not to, the caller's transport asks again and takes no excerpt.
struct Excerpt {
  std::shared_ptr<const UniqueFd> file;  // Null for no excerpt.
  ByteRange range;
  uint32_t crc = 0;
};

// What travels beside the messages, never copied into them.
struct Payload {
  ByteView request;       // Bytes for the server.
  ByteBuffer reply;       // The caller's room for bytes from the server.
  size_t reply_size = 0;  // How much of that room the server filled.
  UniqueFd descriptor;    // From the server to a caller on its node.
  LinkId link = 0;        // That a cluster's master is asked about; 0 for the cluster itself.
  // Set by the server's transport: the key that the caller proved it holds. Empty for one who has
  // the cluster's secret, is in this process, or is on a one-node daemon's socket.
  std::string_view access_key;
  // These too are set by the server's transport, and are right as they stand for a call from inside
  // the process.
  bool takes_descriptor = true;  // Over TCP it does not, and one that a handler sets is closed.
  bool same_machine = true;
  bool takes_excerpt =
      false;  // If so, a handler that only reads may set this and not fill `reply`.
  Excerpt excerpt;
  // Null inside the process. A weak_ptr to it expires when the connection closes. A server leaves
  // Unix connections open, but a caller closes one on which it abandons a call.
  std::shared_ptr<const void> connection;
};

// The way to a server, in this process or another. Thread-safe; calls block and honour CancelScope.
// A server that cannot be reached is kUnreachable, and the call may or may not have run.
class Channel {
 public:
  virtual ~Channel() = default;

  [[nodiscard]] virtual Status Invoke(uint32_t method, const Message& request, Message& reply,
                                      Payload& payload) = 0;

  template <typename Request, typename Reply>
  [[nodiscard]] Result<Reply> Call(Method<Request, Reply> method,
                                   const std::type_identity_t<Request>& request, Payload& payload) {
    Reply reply;
    PCACHE_TRY(Invoke(method.id, request, reply, payload));
    return reply;
  }

  template <typename Request, typename Reply>
  [[nodiscard]] Result<Reply> Call(Method<Request, Reply> method,
                                   const std::type_identity_t<Request>& request) {
    Payload none;
    return Call(method, request, none);
  }
};

}  // namespace pcache::rpc
