#pragma once

#include <string>

#include "rpc/frame.h"
#include "rpc/network.h"

// What opens a cluster's connection; docs/formats/wire.md has the steps.
namespace pcache::rpc {

// The versions of the methods and their messages that this release can speak.
inline constexpr uint32_t kOldestProtocol = 1;
inline constexpr uint32_t kNewestProtocol = 1;

// All that a peer can make us read before it has proved itself.
inline constexpr FrameLimits kHandshakeLimits{.header = 2 * kKiB, .message = kKiB, .payload = 0};

// Fails as Dial describes.
[[nodiscard]] Status HandshakeAsClient(Connection& connection, const DialOptions& options);

// Returns the access key that the client proved it holds, or nothing for the cluster's secret.
// Starts TLS on TCP unless `tls` is null. The caller tells the client of a failure.
[[nodiscard]] Result<std::string> HandshakeAsServer(Connection& connection,
                                                    const ServeOptions& options,
                                                    const TlsContext* tls);

}  // namespace pcache::rpc
