#pragma once

#include "master/tree.h"
#include "proto/upkeep.pb.h"

namespace pcache::master {

// An uploader whose lease ended while it was paused or cut off may have written after its successor
// had finished with the key. This takes its report, and queues what it takes to put that right.
[[nodiscard]] Status UndoLateWork(Tree& tree, const pb::FinishWorkRequest& request);

}  // namespace pcache::master
