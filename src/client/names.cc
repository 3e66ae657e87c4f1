#include <deque>

#include "base/cancel.h"
#include "base/text.h"
#include "client/connected_client.h"
#include "client/write_through.h"

// The calls of Client that read and change the namespace.
namespace pcache::client {
namespace {

constexpr int kMaxSymlinksInPath = 40;
constexpr Duration kOutOfTouchValidity = 1s;

void SetWireTime(pb::Time& wire, timespec time) {
  if (time.tv_nsec == UTIME_NOW) time = ToTimespec(SystemClock().NowNs());
  wire.set_seconds(time.tv_sec);
  wire.set_nanoseconds(static_cast<uint32_t>(time.tv_nsec));
}

void PrependNames(std::deque<std::string>& names, std::string_view path) {
  const std::vector<std::string_view> added = Split(path, '/');
  names.insert(names.begin(), added.begin(), added.end());
}

}  // namespace

Node ConnectedClient::ToNode(NodeRef ref, const Snapshot& node, bool persisted) {
  ref.ino = node->ino();
  Node result{std::move(ref), files_.AttributesOf(node),
              std::max<Duration>(node->expires - Now(), 0s), persisted};
  if (result.attributes.data_version == node->attributes.data_version) {
    result.record = {node, &node->inode};
  }
  return result;
}

Result<Node> ConnectedClient::Lookup(const NodeRef& directory, std::string_view name) {
  Metadata::Entry entry = PCACHE_TRY(metadata_.Lookup(directory, name));
  return ToNode({0, directory.ino, std::move(entry.name)}, entry.node);
}

Result<Node> ConnectedClient::GetNode(const NodeRef& node) {
  // The kernel asks this in the course of reading, which must go on while no master answers.
  const auto file = files_.Find(node.ino);
  bool gave_up = false;
  const Result<Snapshot> found = [&] {
    const CancelScope patience([&] { return gave_up = file && metadata_.IsOutOfTouch(); });
    return metadata_.Get(node);
  }();
  if (found) return ToNode(node, *found);
  if (!gave_up) return std::unexpected(found.error());
  return Node{node, file->attributes(), kOutOfTouchValidity};
}

Result<Node> ConnectedClient::Resolve(std::string_view path, bool follow) {
  PCACHE_TRY(CatchUp());
  std::vector<Node> trail = {PCACHE_TRY(GetNode(root()))};
  std::deque<std::string> names;
  PrependNames(names, path);
  for (int symlinks = 0; !names.empty();) {
    const std::string name = std::move(names.front());
    names.pop_front();
    const Node& here = trail.back();
    if (!here.is_directory())
      return Fail(Code::kNotDirectory, "'{}' is not a directory", here.ref.name);
    if (name == ".") continue;
    if (name == "..") {
      if (trail.size() == 1) return Fail(Code::kInvalid, "the path leads outside this PCache");
      trail.pop_back();
      continue;
    }
    const Metadata::Entry entry = PCACHE_TRY(metadata_.Lookup(here.ref, name));
    if (!S_ISLNK(entry.node->attributes.mode) || (names.empty() && !follow)) {
      trail.push_back(ToNode({0, here.ref.ino, name}, entry.node));
      continue;
    }
    const std::string& target = entry.node->inode.traits().link_target();
    if (target.starts_with('/'))
      return Fail(Code::kInvalid, "'{}' is a link to outside this PCache", name);
    if (++symlinks > kMaxSymlinksInPath) return Fail(Code::kLoop, "too many symbolic links");
    PrependNames(names, target);
  }

  Node found = std::move(trail.back());
  trail.pop_back();
  found.persisted =
      trail.empty()
          ? PCACHE_TRY(GetBacklog(found.ref, {})).items().empty()
          : PCACHE_TRY(metadata_.Lookup(trail.back().ref, found.ref.name, true)).persisted;
  return found;
}

Result<DirectoryPage> ConnectedClient::ReadDirectory(const NodeRef& directory,
                                                     std::string_view after, bool with_state) {
  Metadata::Page page = PCACHE_TRY(metadata_.ReadDirectory(directory, after, with_state));
  DirectoryPage result{.more = page.more};
  result.nodes.reserve(page.entries.size());
  for (Metadata::Entry& entry : page.entries) {
    result.nodes.push_back(
        ToNode({0, directory.ino, std::move(entry.name)}, entry.node, entry.persisted));
  }
  return result;
}

Result<std::string> ConnectedClient::ReadLink(const NodeRef& node) {
  const Snapshot link = PCACHE_TRY(metadata_.Get(node));
  if (!S_ISLNK(link->attributes.mode))
    return Fail(Code::kInvalid, "'{}' is not a symbolic link", node.name);
  return link->inode.traits().link_target();
}

Result<Node> ConnectedClient::CreateNode(const NodeRef& directory, std::string_view name,
                                         const NewNode& node, bool open) {
  pb::CreateRequest request;
  *request.mutable_directory() = ToWire(directory);
  request.set_name(std::string(name));
  request.set_open(open);
  pb::Traits& traits = *request.mutable_traits();
  traits.set_mode(node.mode);
  traits.set_uid(node.uid);
  traits.set_gid(node.gid);
  traits.set_rdev(node.rdev);
  traits.set_link_target(node.link_target);
  const Snapshot created = PCACHE_TRY(metadata_.Accept(session_.SendOnce(rpc::kCreate, request)));
  return ToNode({0, directory.ino, std::string(name)}, created);
}

Result<CreatedFile> ConnectedClient::CreateFile(const NodeRef& directory, std::string_view name,
                                                const NewNode& node) {
  NewNode regular = node;
  regular.mode = S_IFREG | (node.mode & ~S_IFMT);
  CreatedFile created{PCACHE_TRY(CreateNode(directory, name, regular, true))};
  created.file = PCACHE_TRY(files_.Open(created.node.ref, Access::kReadWrite, true));
  return created;
}

Result<Publisher*> ConnectedClient::PublisherAt(const NodeRef& /*directory*/) {
  if (read_only()) return Fail(Code::kReadOnly, "the link is read-only");
  return &publisher_;
}

Result<Node> ConnectedClient::HardLink(const NodeRef& node, const NodeRef& directory,
                                       std::string_view name) {
  pb::HardLinkRequest request;
  *request.mutable_node() = ToWire(node);
  *request.mutable_directory() = ToWire(directory);
  request.set_name(std::string(name));
  const Snapshot linked = PCACHE_TRY(metadata_.Accept(session_.SendOnce(rpc::kHardLink, request)));
  return ToNode({0, directory.ino, std::string(name)}, linked);
}

Status ConnectedClient::Remove(const NodeRef& directory, std::string_view name, bool is_directory) {
  pb::RemoveRequest request;
  *request.mutable_directory() = ToWire(directory);
  request.set_name(std::string(name));
  request.set_is_directory(is_directory);
  const Result<pb::NodeReply> removed = session_.SendOnce(rpc::kRemove, request);
  PCACHE_TRY(removed ? metadata_.CatchUpTo(removed->revision()) : CatchUp());
  return removed ? Status() : std::unexpected(removed.error());
}

Status ConnectedClient::Rename(const NodeRef& from_directory, std::string_view from_name,
                               const NodeRef& to_directory, std::string_view to_name,
                               bool no_replace) {
  // What was written before a rename must not arrive after it.
  // A missing name is the master's to report, since this may be a repeat.
  if (const auto found = metadata_.Lookup(from_directory, from_name); !Is(found, Code::kNotFound)) {
    PCACHE_TRY(files_.Commit(PCACHE_TRY(found).node->ino()));
  }
  pb::RenameRequest request;
  *request.mutable_from_directory() = ToWire(from_directory);
  request.set_from_name(std::string(from_name));
  *request.mutable_to_directory() = ToWire(to_directory);
  request.set_to_name(std::string(to_name));
  request.set_no_replace(no_replace);
  const Snapshot moved = PCACHE_TRY(metadata_.Accept(session_.SendOnce(rpc::kRename, request)));
  if (const auto file = files_.Find(moved->ino())) file->Adopt(moved);
  return {};
}

Result<Node> ConnectedClient::SetAttributes(const NodeRef& node, const AttributeChanges& changes) {
  if (changes.size) {
    const auto file = PCACHE_TRY(Open(node, Access::kReadWrite));
    PCACHE_TRY(file->Truncate(*changes.size));
    PCACHE_TRY(file->Flush());
  }
  // A write that is committed later would undo the times.
  if (changes.mtime || changes.atime) PCACHE_TRY(files_.Commit(node.ino));

  pb::SetAttrRequest request;
  *request.mutable_node() = ToWire(node);
  if (changes.mode) request.set_mode(*changes.mode);
  if (changes.uid) request.set_uid(*changes.uid);
  if (changes.gid) request.set_gid(*changes.gid);
  // "Now" is what an object says by itself, so a plain touch needs no sidecar.
  const bool mtime_now = changes.mtime && changes.mtime->tv_nsec == UTIME_NOW;
  if (mtime_now && (changes.size || (changes.atime && changes.atime->tv_nsec == UTIME_NOW))) {
    request.set_touch(!changes.size);
  } else {
    if (changes.mtime) SetWireTime(*request.mutable_mtime(), *changes.mtime);
    if (changes.atime) SetWireTime(*request.mutable_atime(), *changes.atime);
  }
  return ToNode(node, PCACHE_TRY(metadata_.Accept(session_.Send(rpc::kSetAttr, request))));
}

Status ConnectedClient::SyncDirectory(const NodeRef& directory) {
  PCACHE_TRY(master().Call(rpc::kSyncStore, {}));
  if (session_.write_through()) PCACHE_TRY(AwaitPersisted(session_, directory, true));
  return {};
}

Result<std::string> ConnectedClient::GetXattr(const NodeRef& node, std::string_view name) {
  const Snapshot known = PCACHE_TRY(metadata_.Get(node));
  for (const pb::Xattr& xattr : known->inode.traits().xattrs()) {
    if (xattr.name() == name) return xattr.value();
  }
  return Fail(Code::kNoAttribute, "'{}' is not set", name);
}

Result<std::vector<std::string>> ConnectedClient::ListXattrs(const NodeRef& node) {
  const Snapshot known = PCACHE_TRY(metadata_.Get(node));
  std::vector<std::string> names;
  for (const pb::Xattr& xattr : known->inode.traits().xattrs()) names.push_back(xattr.name());
  return names;
}

Status ConnectedClient::ChangeXattr(const NodeRef& node, std::string_view name,
                                    std::string_view value, pb::SetAttrRequest::XattrMode mode) {
  pb::SetAttrRequest request;
  *request.mutable_node() = ToWire(node);
  request.mutable_xattr()->set_name(std::string(name));
  request.mutable_xattr()->set_value(std::string(value));
  request.set_xattr_mode(mode);
  PCACHE_TRY(metadata_.Accept(session_.SendOnce(rpc::kSetAttr, request)));
  return {};
}

}  // namespace pcache::client
