#pragma once

#include <string>

#include "master/tree.h"

// What must reach the origin before what. No chain of these waits comes back to its start.
namespace pcache::master {

// An upload waits for removals that are in its way, and a marker for the files closed before it.
[[nodiscard]] Result<bool> UploadMustWait(Tree& tree, const std::string& key,
                                          const pb::Pending& pending);

// A removal waits for all the link's earlier uploads, unless it is in the way of one.
[[nodiscard]] Result<bool> RemovalMustWait(Tree& tree, const std::string& key,
                                           const pb::Pending& pending, Revision uploaded_before);

}  // namespace pcache::master
