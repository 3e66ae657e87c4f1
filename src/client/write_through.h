#pragma once

#include "client/session.h"
#include "client/types.h"

namespace pcache::client {

// Waits until the origin has the committed bytes of a file, or all that is under a directory.
// Returns false if some of it is cache-only. Fails with kIo if uploads keep failing; the changes
// stay queued.
[[nodiscard]] Result<bool> AwaitPersisted(Session& session, const NodeRef& node, bool is_directory);

}  // namespace pcache::client
