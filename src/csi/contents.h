#pragma once

#include <string>
#include <vector>

#include "client/client.h"
#include "proto/inode.pb.h"

namespace pcache::csi {

// What a worker must have for a path to be wholly on its node: the files at or under it or, in a
// dataset, the whole version's manifest and packs.
[[nodiscard]] Result<std::vector<pb::Content>> ContentsAt(client::Client& client,
                                                          const std::string& path);

}  // namespace pcache::csi
