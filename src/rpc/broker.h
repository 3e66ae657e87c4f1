#pragma once

#include <string>

#include "base/clock.h"
#include "base/result.h"
#include "base/unique_fd.h"
#include "proto/daemon.pb.h"

namespace pcache::rpc {

// A pod sees nothing of its node but its volumes, so it asks the socket in one of those. Each
// connection carries one call, and has no handshake.

// `directory` is where `root` of the node's mount is seen.
[[nodiscard]] Result<pb::ClusterAccess> AskVolumeAccess(const std::string& directory,
                                                        const std::string& root);

// The result is as if it had been connected to the worker's own socket.
[[nodiscard]] Result<UniqueFd> ConnectThroughBroker(const std::string& broker, Duration patience);

}  // namespace pcache::rpc
