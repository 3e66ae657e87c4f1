#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"
#include "master/tree.h"

namespace pcache::master {

// The trash is an ordinary directory that the namespace does not show, so its items are held,
// persisted and folded like any other file, and a new PCache on the same origin finds them.
//
// An item is `.pcache/trash/SHELF/NAME`. Both names begin with a time in hexadecimal: when the item
// expires, and when the last on its shelf does.

inline constexpr std::string_view kTrashPrefix = ".pcache/trash/";

// Gives the trash its records if it lacks them.
[[nodiscard]] Result<pb::Inode> OpenTrash(Tree& tree);
[[nodiscard]] int64_t ExpiryOf(std::string_view name);

// What may not or cannot reach the origin is not.
[[nodiscard]] Result<bool> IsWorthKeeping(Tree& tree, const std::string& key);

// RemoveName, keeping what the name had if the link has a trash.
[[nodiscard]] Status RemoveToTrash(Tree& tree, const pb::Inode& directory, Child& child,
                                   bool overwritten);
// For a file that is about to be emptied.
[[nodiscard]] Status CopyToTrash(Tree& tree, const pb::Inode& file);

}  // namespace pcache::master
