#pragma once

#include <optional>

#include "store/etcd/etcd_store.h"
#include "store/etcd/grpc.h"

namespace pcache::store::etcd {

// Reads the TLS files that `options` names, if any. Fails naming the file that cannot be used,
// which gRPC would not tell.
[[nodiscard]] Result<std::optional<TlsKeys>> ReadTlsFiles(const EtcdOptions& options);

}  // namespace pcache::store::etcd
