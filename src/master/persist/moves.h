#pragma once

#include "master/tree.h"

// A renamed directory goes through three states. Moving: it still reads from its old prefix, and no
// upload or delete starts. Detached: every entry is a queued row, and it has no listing. Attached:
// the origin has caught up, and it reads from its new prefix.
namespace pcache::master {

// Notes that the directory's path has changed. `since` is the revision of the rename.
[[nodiscard]] Status StartMove(Tree& tree, Ino directory, Revision since);

// Queues the entries of every moving directory under their new keys. A directory that cannot be
// listed stays moving, with the reason in its record.
[[nodiscard]] Status ExpandMoves(Context& context);

// Attaches a detached directory if the origin has caught up with it.
[[nodiscard]] Status TryAttach(Context& context, Ino ino);

}  // namespace pcache::master
