#include "base/slash_path.h"
#include "master/ops/names.h"
#include "master/ops/ops.h"
#include "master/transact.h"
#include "master/trash/bin.h"

namespace pcache::master {

Result<pb::NodeReply> Remove(Context& context, const pb::RemoveRequest& request) {
  const std::string& name = request.name();
  PCACHE_TRY(CheckName(name));
  return Mutate(context, request.caller(), [&](Tree& tree) -> Result<Child> {
    const pb::Inode directory = PCACHE_TRY(tree.LoadDirectory(request.directory()));
    auto child = PCACHE_TRY(tree.Find(directory, name, Freshness::kAny));
    if (!child) return Fail(Code::kNotFound, "'{}' does not exist", name);
    if (IsDirectory(child->inode) != request.is_directory()) {
      if (request.is_directory()) return Fail(Code::kNotDirectory, "'{}' is not a directory", name);
      return Fail(Code::kIsDirectory, "'{}' is a directory", name);
    }
    if (request.has_expected()) PCACHE_TRY(CheckExpected(*child, request.expected()));
    if (!request.expected_path().empty() &&
        ChildPath(tree.link().path().empty() ? "/" : tree.link().path(),
                  PCACHE_TRY(tree.PrefixOf(directory)) + name) != request.expected_path()) {
      return Fail(Code::kConflict, "'{}' has been moved", name);
    }
    PCACHE_TRY(RemoveToTrash(tree, directory, *child, /*overwritten=*/false));
    return std::move(*child);
  });
}

}  // namespace pcache::master
