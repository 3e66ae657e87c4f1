#pragma once

#include "client/session.h"

namespace pcache::client {

struct StillDirty {
  uint64_t blobs = 0;
  uint64_t damaged = 0;
};

// Tells the worker which of its dirty blobs are no longer anyone's only copy, so that it may evict
// them.
[[nodiscard]] Result<StillDirty> ReleasePersistedBlobs(rpc::Channel& master, rpc::Channel& worker);

// The same for the session's link, on one node or in a cluster, whose workers ask for themselves.
[[nodiscard]] Status ReleasePersistedNow(Session& session, rpc::Channel& worker);

}  // namespace pcache::client
