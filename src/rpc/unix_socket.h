#pragma once

#include <sys/types.h>

#include <string>

#include "base/clock.h"
#include "base/result.h"
#include "base/unique_fd.h"

// Non-blocking, close-on-exec Unix stream sockets, at paths of any length.
namespace pcache::rpc {

// Fails with kUnreachable if nobody is listening, or its backlog stays full for `limit`.
[[nodiscard]] Result<UniqueFd> ConnectUnix(const std::string& path,
                                           Duration limit = Duration::max());

// Replaces a dead socket. Fails with kExists if `path` is a live one, or is not a socket.
[[nodiscard]] Result<UniqueFd> ListenUnix(const std::string& path);

// The user at the other end, as the kernel recorded it at connection time.
[[nodiscard]] Result<uid_t> PeerUser(int socket);

}  // namespace pcache::rpc
