#include "cli/copy/tree.h"

#include <sys/stat.h>

#include "base/cancel.h"

namespace pcache::cli {

Status RemoveTree(Tree& tree, const Tree::Entry& entry, bool dry_run,
                  const std::function<void(const Tree::Entry&)>& removed) {
  if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
  if (S_ISDIR(entry.mode)) {
    PCACHE_TRY(tree.List(entry.path, [&](const Tree::Entry& child) {
      return RemoveTree(tree, child, dry_run, removed);
    }));
  }
  if (const Status gone = dry_run ? Status() : tree.Remove(entry); !gone) {
    return Wrap(gone.error(), "cannot remove " + tree.Display(entry.path));
  }
  removed(entry);
  return {};
}

}  // namespace pcache::cli
