#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>

#include "base/estate.h"
#include "client/client.h"
#include "fuse/notifier.h"
#include "fuse/state/backings.h"
#include "fuse/state/change_log.h"
#include "fuse/state/directory_stream.h"
#include "fuse/state/file_handle.h"
#include "fuse/state/handle_table.h"
#include "fuse/state/imposed_sizes.h"
#include "fuse/state/lock_owners.h"
#include "fuse/state/node_table.h"
#include "fuse/state/refusals.h"
#include "fuse/wire/handshake.h"
#include "fuse/wire/kernel.h"

namespace pcache::fuse {

struct DirectoryHandle {
  std::mutex mutex;  // Guards everything below.
  DirectoryStream stream;
  ChangeLog::Ticket page_ticket = 0;  // From before the stream's current page was fetched,
  Instant page_fetched;               // which was then.
  Estate::Note note;
  pb::DirectoryNote kept;
};

// Everything that the handlers of one connection share. Each member is thread-safe.
struct Session {
  // `client`, `kernel` and `estate`, which may be null, must outlive it.
  Session(client::Client& client, Kernel& kernel, const Features& features,
          const client::Node& root, uint64_t node_bytes, Estate* estate = nullptr);

  // Takes over the handles of an earlier daemon, but those of the opens that it left `unanswered`.
  [[nodiscard]] Status Inherit(const std::set<uint64_t>& unanswered);

  // These number a handle that `request` has opened.
  [[nodiscard]] HandleId AddFile(std::shared_ptr<FileHandle> handle, uint64_t request);
  [[nodiscard]] HandleId AddDirectory(uint64_t request);

  // The File behind one of the node's handles that do not use passthrough, or null.
  [[nodiscard]] std::shared_ptr<client::File> OpenFileOf(NodeId node, bool writable) const;

  // The two steps of closing. The first collects what shared mappings have written, so requests
  // must still be answered; the second commits it, and comes after the last request.
  void StopNotifying();
  void CloseFiles() const;

  client::Client& client;
  const Features features;
  Estate* const estate;
  bool borrows = true;  // Whether handles may read cache files. Set before the first request.
  NodeTable nodes;
  ChangeLog changes;
  ImposedSizes imposed_sizes;
  Refusals refusals;
  LockOwners lock_owners;
  Backings backings;
  HandleTable<FileHandle> files;
  HandleTable<DirectoryHandle> directories;
  std::atomic<uint32_t> lock_waiters = 0;
  std::atomic<uint64_t> passthrough_opens = 0;
  Notifier notifier;
};

// Marks a node as being changed by a request for as long as it lives. The kernel learns of such a
// change from the reply, so the notifier must not take it for someone else's. `node` may be 0.
class Edit {
 public:
  Edit(Session& session, NodeId node);
  ~Edit();
  Edit(const Edit&) = delete;
  Edit& operator=(const Edit&) = delete;

 private:
  Session& session_;
  const NodeId node_;
  Ino ino_ = 0;
};

}  // namespace pcache::fuse
