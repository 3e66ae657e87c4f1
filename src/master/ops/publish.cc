#include <algorithm>

#include "base/limits.h"
#include "master/ops/names.h"
#include "master/ops/ops.h"
#include "master/persist/queue.h"
#include "master/transact.h"
#include "master/trash/bin.h"
#include "rpc/content.h"

// Files that appear whole: written before they have a name, or joined from other files.
namespace pcache::master {
namespace {

// Adds `more` to the end of the file.
Status AppendExtents(pb::Content& content,
                     const google::protobuf::RepeatedPtrField<pb::Extent>& more) {
  for (const pb::Extent& extent : more) {
    if (!BlobId::FromBytes(extent.blob()) || extent.length() == 0) {
      return Fail(Code::kInvalid, "an extent has no bytes");
    }
    if (extent.length() > kMaxFileBytes - content.size()) {
      return Fail(Code::kTooLarge, "a file may have {} bytes", kMaxFileBytes);
    }
    if (content.extents_size() >= kMaxJoinedParts) {
      return Fail(Code::kTooLarge, "a file may be joined from {} pieces", kMaxJoinedParts);
    }
    pb::Extent& added = *content.add_extents() = extent;
    added.set_offset(content.size());
    added.set_dirty(true);
    content.set_size(content.size() + extent.length());
  }
  content.set_sequence(content.sequence() + 1);
  return {};
}

// A clean extent is found through its file's base, so only dirty ones can move to another file.
Result<Child> LoadWhollyDirty(Tree& tree, const pb::NodeRef& ref) {
  Child file = PCACHE_TRY(tree.Load(ref, Freshness::kAny));
  const pb::Content& content = file.inode.content();
  if (!IsFile(file.inode) || file.inode.names_size() != 1 || file.inode.unsynced() ||
      rpc::DataBytes(content) != content.size() ||
      !std::ranges::all_of(content.extents(), &pb::Extent::dirty)) {
    return Fail(Code::kStale, "'{}' was removed or changed", ref.name());
  }
  return file;
}

Status MakeWay(Tree& tree, const pb::Inode& directory, const pb::PublishRequest& request) {
  const std::string& name = request.name();
  auto target = PCACHE_TRY(tree.Find(directory, name, Freshness::kFresh));
  if (!target) {
    return request.has_expected() ? Fail(Code::kNotFound, "'{}' does not exist", name) : Status();
  }
  if (IsDirectory(target->inode)) return Fail(Code::kIsDirectory, "'{}' is a directory", name);
  if (request.no_replace() || target->inode.ino() == request.staged().ino()) {
    return Fail(Code::kExists, "'{}' exists", name);
  }
  if (request.has_expected()) PCACHE_TRY(CheckExpected(*target, request.expected()));
  return RemoveToTrash(tree, directory, *target, /*overwritten=*/true);
}

Result<Child> TakeFile(Tree& tree, const pb::Inode& directory, const pb::PublishRequest& request) {
  if (request.has_staged()) {
    Child file = PCACHE_TRY(LoadWhollyDirty(tree, request.staged()));
    const pb::Inode from = PCACHE_TRY(tree.LoadDirectory(file.inode.names(0).parent()));
    PCACHE_TRY(MoveOut(tree, from, file));
    return file;
  }
  Child file{.inode = NewInode(tree, directory, UsualTraits(tree.link(), S_IFREG))};
  file.inode.clear_unsynced();
  file.inode.clear_never_synced();
  PCACHE_TRY(AppendExtents(*file.inode.mutable_content(), request.extents()));
  return file;
}

}  // namespace

Result<pb::NodeReply> Publish(Context& context, const pb::PublishRequest& request) {
  if (request.label().size() > kMaxLabelBytes) {
    return Fail(Code::kTooLarge, "a file's label may have {} bytes", kMaxLabelBytes);
  }
  pb::NodeReply reply =
      PCACHE_TRY(Mutate(context, request.caller(), [&](Tree& tree) -> Result<Child> {
        const pb::Inode directory = PCACHE_TRY(tree.LoadDirectory(request.directory()));
        PCACHE_TRY(CheckNewName(tree, directory, request.name(), false));
        PCACHE_TRY(MakeWay(tree, directory, request));
        Child file = PCACHE_TRY(TakeFile(tree, directory, request));
        file.name = request.name();
        file.inode.mutable_traits()->set_label(request.label());
        file.inode.set_mtime_ns(tree.now_ns());
        PCACHE_TRY(AddName(tree, directory, file));
        if (request.urgent()) PCACHE_TRY(Queue(tree).Hasten(file.inode.names(0), Timing::kUrgent));
        return file;
      }));
  PCACHE_TRY(context.store.Sync());
  return reply;
}

Result<pb::NodeReply> JoinFiles(Context& context, const pb::JoinFilesRequest& request) {
  if (request.parts_size() != request.data_versions_size() ||
      std::cmp_greater(request.parts_size(), kMaxPartsPerJoin)) {
    return Fail(Code::kInvalid, "a join takes at most {} parts, each with its version",
                kMaxPartsPerJoin);
  }
  return Mutate(context, request.caller(), [&](Tree& tree) -> Result<Child> {
    Child file = PCACHE_TRY(LoadWhollyDirty(tree, request.node()));
    for (int i = 0; i < request.parts_size(); ++i) {
      const Child part = PCACHE_TRY(LoadWhollyDirty(tree, request.parts(i)));
      if (rpc::DataVersion(part.inode.content()) != request.data_versions(i)) {
        return Fail(Code::kStale, "'{}' was changed", part.name);
      }
      PCACHE_TRY(AppendExtents(*file.inode.mutable_content(), part.inode.content().extents()));
      // The parts have been counted, and are about to go.
      tree.Note({.name = file.inode.names(0), .bytes = SizeOf(part.inode), .accepted = true});
    }
    file.inode.mutable_traits()->clear_label();
    PCACHE_TRY(tree.Save(file));
    PCACHE_TRY(Queue(tree).Upload(file.inode.names(0), file.entry, file.inode, Timing::kClosed));
    return file;
  });
}

}  // namespace pcache::master
