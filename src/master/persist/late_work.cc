#include "master/persist/late_work.h"

#include "master/persist/queue.h"

namespace pcache::master {

// A key that is queued again is brought into line with the namespace, whatever landed on it.
Status UndoLateWork(Tree& tree, const pb::FinishWorkRequest& request) {
  const std::string& key = request.key();
  if (IsMarkerKey(key) || IsSidecarKey(key)) {
    // One that has been folded has no row, and would be taken for removed.
    PCACHE_TRY(tree.FindAt(ParentOfKey(key)));
    return Queue(tree).Remove(key);
  }
  // A file's upload has a precondition, which holds again only once the name has been removed.
  if (request.version().empty() || PCACHE_TRY(GetPending(tree, key)) ||
      PCACHE_TRY(HasMoves(tree)) || PCACHE_TRY(tree.FindAt(key))) {
    return {};
  }
  return Queue(tree).Remove(key, request.version());
}

}  // namespace pcache::master
