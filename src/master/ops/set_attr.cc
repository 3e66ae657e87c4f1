#include <algorithm>

#include "base/limits.h"
#include "master/keys.h"
#include "master/ops/ops.h"
#include "master/persist/queue.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

constexpr uint32_t kPermissionBits = 07777;

Status ChangeXattr(pb::Traits& traits, const pb::Xattr& xattr, pb::SetAttrRequest::XattrMode mode) {
  using Request = pb::SetAttrRequest;
  auto& xattrs = *traits.mutable_xattrs();
  const auto found = std::find_if(xattrs.begin(), xattrs.end(), [&](const pb::Xattr& each) {
    return each.name() == xattr.name();
  });
  if (found != xattrs.end()) {
    if (mode == Request::CREATE) return Fail(Code::kExists, "'{}' is already set", xattr.name());
    xattrs.erase(found);
  } else if (mode == Request::REPLACE || mode == Request::REMOVE) {
    return Fail(Code::kNoAttribute, "'{}' is not set", xattr.name());
  }
  if (mode == Request::REMOVE) return {};

  *xattrs.Add() = xattr;
  std::sort(xattrs.pointer_begin(), xattrs.pointer_end(),
            [](const pb::Xattr* a, const pb::Xattr* b) { return a->name() < b->name(); });
  size_t bytes = 0;
  for (const pb::Xattr& each : xattrs) bytes += each.name().size() + each.value().size();
  if (bytes <= kMaxXattrBytes) return {};
  return Fail(Code::kNoSpace, "a file's extended attributes may have {} bytes", kMaxXattrBytes);
}

Status ChangeTraits(pb::Traits& traits, const pb::SetAttrRequest& request) {
  if (request.has_mode()) {
    ChooseMode(traits, (traits.mode() & S_IFMT) | (request.mode() & kPermissionBits));
  }
  if (request.has_uid()) traits.set_uid(request.uid());
  if (request.has_gid()) traits.set_gid(request.gid());
  if (request.touch()) {
    traits.clear_mtime();
    traits.clear_atime();
  }
  if (request.has_mtime()) *traits.mutable_mtime() = request.mtime();
  if (request.has_atime()) *traits.mutable_atime() = request.atime();
  if (request.has_xattr()) return ChangeXattr(traits, request.xattr(), request.xattr_mode());
  return {};
}

}  // namespace

Result<pb::NodeReply> SetAttr(Context& context, const pb::SetAttrRequest& request) {
  return Mutate(context, request.caller(), [&](Tree& tree) -> Result<Child> {
    Child child = PCACHE_TRY(tree.Load(request.node(), Freshness::kAny));
    pb::Inode& inode = child.inode;
    const std::string before = inode.traits().SerializeAsString();
    pb::Traits& traits = *inode.mutable_traits();
    PCACHE_TRY(ChangeTraits(traits, request));
    if (request.touch()) {
      inode.set_mtime_ns(tree.now_ns());
      if (IsDirectory(inode)) tree.txn().PutNumber(keys::DirectoryTime(inode.ino()), tree.now_ns());
    }
    inode.set_ctime_ns(tree.now_ns());
    for (const pb::Name& name : inode.names()) tree.Note({.name = name});

    Queue queue(tree);
    const bool changed = traits.SerializeAsString() != before;
    if (changed && !IsFile(inode) && !child.entry.version().empty()) {
      // A directory origin's own symbolic link has nowhere to keep traits; it moves to the sidecar.
      PCACHE_TRY(queue.Vacate(child.entry, inode));
      child.entry.clear_key();
      child.entry.clear_version();
      child.folded = true;
    }
    PCACHE_TRY(tree.Save(child));
    if (changed) PCACHE_TRY(queue.SidecarsOf(inode));
    return child;
  });
}

}  // namespace pcache::master
