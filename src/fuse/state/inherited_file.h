#pragma once

#include <memory>

#include "client/client.h"
#include "fuse/state/node_table.h"
#include "proto/estate.pb.h"

namespace pcache::fuse {

// For a handle that an earlier daemon opened. The file is opened now or, if that fails, at each use
// until it works; but a writer must be opened now, or it could not know what has been lost, and its
// `note` then says that it is broken. If the object has been replaced outside, every use fails with
// kStale. Fails only if no master answers.
[[nodiscard]] Result<std::shared_ptr<client::File>> Reopen(client::Client& client,
                                                           const KnownNode& node,
                                                           pb::FileNote& note);

}  // namespace pcache::fuse
