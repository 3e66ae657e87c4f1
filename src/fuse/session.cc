#include "fuse/session.h"

#include "base/cancel.h"
#include "base/log.h"
#include "dataset/names.h"
#include "fuse/state/inherited_file.h"

namespace pcache::fuse {
namespace {

// For each step of closing, when the master or the worker does not answer.
constexpr Duration kClosingStepLimit = 5s;

bool IsWritable(const FileHandle& handle) { return handle.writable; }

// The client knows a dataset's nodes only once it has been led to their version.
void RevisitDatasets(Session& session, NodeId directory, const client::NodeRef& parent, int depth) {
  const Result<KnownNode> known = session.nodes.Get(directory);
  if (!known || !S_ISDIR(known->told.mode) || !session.client.Lookup(parent, known->ref.name))
    return;
  // The deepest are .datasets/.packs/NAME/VERSION, and a version's own packs.
  if (depth == 3) return;
  for (const NodeId child : session.nodes.Children(directory)) {
    RevisitDatasets(session, child, known->ref, depth + 1);
  }
}

Status InheritFile(Session& session, Estate::Inherited<pb::FileNote> inherited) {
  pb::FileNote& kept = inherited.message;
  const Result<KnownNode> known = session.nodes.Get(kept.node());
  if (!known) return {};
  const auto handle = std::make_shared<FileHandle>();
  handle->node = kept.node();
  handle->ino = known->ref.ino;
  handle->mode = static_cast<IoMode>(kept.mode());
  handle->writable = kept.writable();
  handle->opened_version = kept.opened_version();
  handle->written_since_flush = kept.writable();
  handle->note = std::move(inherited.note);
  handle->file = PCACHE_TRY(Reopen(session.client, *known, kept));
  if (kept.broken()) handle->note.Write(kept);
  session.nodes.CountHandle(handle->node, handle->mode == IoMode::kPassthrough);
  session.files.Add(kept.id(), handle);
  return {};
}

}  // namespace

Session::Session(client::Client& client, Kernel& kernel, const Features& features,
                 const client::Node& root, uint64_t node_bytes, Estate* estate)
    : client(client),
      features(features),
      estate(estate),
      nodes(root, node_bytes, estate),
      refusals(estate),
      lock_owners(estate),
      backings(kernel),
      files(estate),
      directories(estate),
      notifier(client, kernel, features, nodes, changes, imposed_sizes) {}

Status Session::Inherit(const std::set<uint64_t>& unanswered) {
  refusals.Inherit(unanswered);
  const Entry datasets{.directory = kRootNode, .name = std::string(dataset::kDirectoryName)};
  RevisitDatasets(*this, nodes.Find(datasets), client.root(), 0);
  for (const NodeId id : nodes.All()) {
    const Result<KnownNode> known = nodes.Get(id);
    if (!known || known->backing == 0) continue;
    backings.Keep(id, known->backing, nullptr);
    notifier.Dismiss(id);
  }
  for (auto& file : estate->Inherit<pb::FileNote>(Estate::Kind::kFile)) {
    if (!unanswered.contains(file.message.request()))
      PCACHE_TRY(InheritFile(*this, std::move(file)));
  }
  for (auto& [note, kept] : estate->Inherit<pb::DirectoryNote>(Estate::Kind::kDirectory)) {
    if (unanswered.contains(kept.request())) continue;
    const auto handle = std::make_shared<DirectoryHandle>();
    handle->stream.Inherit(kept);
    handle->note = std::move(note);
    handle->kept = kept;
    directories.Add(kept.id(), handle);
  }
  return {};
}

HandleId Session::AddFile(std::shared_ptr<FileHandle> handle, uint64_t request) {
  pb::FileNote kept;
  kept.set_id(files.NewId());
  kept.set_request(request);
  kept.set_node(handle->node);
  kept.set_mode(static_cast<pb::FileNote::Mode>(handle->mode));
  kept.set_writable(handle->writable);
  kept.set_opened_version(handle->opened_version);
  handle->note = {estate, Estate::Kind::kFile};
  handle->note.Write(kept);
  files.Add(kept.id(), std::move(handle));
  return kept.id();
}

HandleId Session::AddDirectory(uint64_t request) {
  const HandleId id = directories.NewId();
  const auto handle = std::make_shared<DirectoryHandle>();
  handle->kept.set_id(id);
  handle->kept.set_request(request);
  handle->note = {estate, Estate::Kind::kDirectory};
  handle->note.Write(handle->kept);
  directories.Add(id, handle);
  return id;
}

std::shared_ptr<client::File> Session::OpenFileOf(NodeId node, bool writable) const {
  const auto handles = files.Select([&](const FileHandle& handle) {
    return handle.node == node && handle.mode != IoMode::kPassthrough &&
           (handle.writable || !writable);
  });
  return handles.empty() ? nullptr : handles.front()->file;
}

void Session::StopNotifying() {
  const CancelScope limit([deadline = Now() + kClosingStepLimit] { return Now() > deadline; });
  for (const auto& handle : files.Select(IsWritable)) {
    const Status written = notifier.DropPages(handle->node, kAllPages);
    if (!written) LogWarning("write back inode {}: {}", handle->ino, written.error().message);
  }
  notifier.Stop();
}

void Session::CloseFiles() const {
  const CancelScope limit([deadline = Now() + kClosingStepLimit] { return Now() > deadline; });
  for (const auto& handle : files.Select(IsWritable)) {
    const Status flushed = handle->file->Flush();
    if (!flushed) LogError("commit inode {}: {}", handle->ino, flushed.error().message);
    handle->file.reset();
  }
}

Edit::Edit(Session& session, NodeId node) : session_(session), node_(node) {
  if (node_ != 0) ino_ = session_.nodes.BeginEdit(node_);
}

Edit::~Edit() {
  if (node_ == 0) return;
  session_.changes.NoteEdited(ino_);
  session_.nodes.EndEdit(node_);
}

}  // namespace pcache::fuse
