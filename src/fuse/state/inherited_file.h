#pragma once

#include <memory>

#include "client/client.h"

namespace pcache::fuse {

// For a handle that an earlier daemon opened. The file is opened now or, if that fails, at each use
// until it works; but a writer must be opened now, or it could not know what has been lost. If the
// object is no longer the one with `outside_version`, every use fails with kStale.
[[nodiscard]] std::shared_ptr<client::File> Reopen(client::Client& client,
                                                   const client::NodeRef& ref,
                                                   client::Access access, uint64_t outside_version);

}  // namespace pcache::fuse
