#include "rpc/broker.h"

#include <fcntl.h>

#include <cerrno>

#include "base/slash_path.h"
#include "base/volume_names.h"
#include "rpc/daemon_methods.h"
#include "rpc/frame.h"
#include "rpc/unix_socket.h"

namespace pcache::rpc {
namespace {

// Returns the reply's descriptor, if it has one.
Result<UniqueFd> CallBroker(const std::string& broker, Duration patience, uint32_t method,
                            const Message& request, int descriptor, Message& reply) {
  Connection connection(PCACHE_TRY(ConnectUnix(broker, patience)), {.silence = patience});
  pb::FrameHeader header;
  header.set_method(method);
  PCACHE_TRY(connection.Send(header, &request, {}, descriptor));
  const FrameHead head = PCACHE_TRY(connection.ReceiveHead());
  PCACHE_TRY(ErrorIn(head.header));
  if (!head.ParseInto(reply)) return Fail(Code::kInvalid, "malformed reply");
  return connection.stream().TakeDescriptor();
}

}  // namespace

Result<pb::ClusterAccess> AskVolumeAccess(const std::string& directory, const std::string& root) {
  const UniqueFd top(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!top) return FailErrno(errno, directory);
  pb::VolumeAccessRequest request;
  request.set_root(root);
  pb::ClusterAccess access;
  const std::string broker = ChildPath(directory, kVolumeSocketName);
  PCACHE_TRY(CallBroker(broker, Duration::max(), kVolumeAccess.id, request, top.get(), access));
  access.set_broker(broker);
  return access;
}

Result<UniqueFd> ConnectThroughBroker(const std::string& broker, Duration patience) {
  pb::Empty nothing;
  UniqueFd socket =
      PCACHE_TRY(CallBroker(broker, patience, kConnectWorker.id, nothing, -1, nothing));
  if (!socket) return Fail(Code::kIo, "cannot receive a descriptor; raise the limit on open files");
  return socket;
}

}  // namespace pcache::rpc
