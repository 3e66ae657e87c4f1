#include "base/limits.h"
#include "master/keys.h"
#include "master/ops/names.h"
#include "master/ops/ops.h"
#include "master/persist/queue.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

Result<pb::Inode> LoadForNewName(Tree& tree, const pb::NodeRef& ref, const std::string& name,
                                 bool for_directory) {
  pb::Inode directory = PCACHE_TRY(tree.LoadDirectory(ref));
  PCACHE_TRY(CheckNewName(tree, directory, name, for_directory));
  if (PCACHE_TRY(tree.Find(directory, name, Freshness::kFresh))) {
    return Fail(Code::kExists, "'{}' exists", name);
  }
  return directory;
}

}  // namespace

Result<pb::NodeReply> Create(Context& context, const pb::CreateRequest& request) {
  const pb::Traits& traits = request.traits();
  if ((traits.mode() & S_IFMT) == 0) return Fail(Code::kInvalid, "the mode has no file type");
  if (traits.link_target().size() > kMaxSymlinkBytes) {
    return Fail(Code::kNameTooLong, "a symbolic link may have {} bytes", kMaxSymlinkBytes);
  }
  return Mutate(context, request.caller(), [&](Tree& tree) -> Result<Child> {
    const bool is_directory = S_ISDIR(traits.mode());
    const pb::Inode parent =
        PCACHE_TRY(LoadForNewName(tree, request.directory(), request.name(), is_directory));
    Child child{.name = request.name(), .inode = NewInode(tree, parent, traits)};
    PCACHE_TRY(is_directory ? AddDirectory(tree, parent, child)
                            : AddName(tree, parent, child, request.open()));
    return child;
  });
}

Result<pb::NodeReply> HardLink(Context& context, const pb::HardLinkRequest& request) {
  return Mutate(context, request.caller(), [&](Tree& tree) -> Result<Child> {
    const pb::Inode parent =
        PCACHE_TRY(LoadForNewName(tree, request.directory(), request.name(), false));
    Child old = PCACHE_TRY(tree.Load(request.node(), Freshness::kAny));
    if (IsDirectory(old.inode)) return Fail(Code::kNotPermitted, "a directory has only one name");
    if (old.inode.names().empty()) return Fail(Code::kNotFound, "the file was removed");
    if (old.inode.names_size() >= kMaxHardLinks) {
      return Fail(Code::kTooManyLinks, "a file may have {} names", kMaxHardLinks);
    }
    PCACHE_TRY(tree.Save(old));
    for (const pb::Name& name : old.inode.names()) tree.Note({.name = name});
    Child child{.name = request.name(), .inode = std::move(old.inode)};
    PCACHE_TRY(AddName(tree, parent, child));
    return child;
  });
}

}  // namespace pcache::master
