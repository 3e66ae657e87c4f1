#include "fuse/session.h"

#include "base/cancel.h"
#include "base/log.h"

namespace pcache::fuse {
namespace {

// For each step of closing, when the master or the worker does not answer.
constexpr Duration kClosingStepLimit = 5s;

bool IsWritable(const FileHandle& handle) { return handle.writable; }

}  // namespace

Session::Session(client::Client& client, Kernel& kernel, const Features& features,
                 const client::Node& root, uint64_t node_bytes)
    : client(client),
      features(features),
      nodes(root, node_bytes),
      backings(kernel),
      notifier(client, kernel, features, nodes, changes) {}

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
