#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "base/periodic.h"
#include "base/thread_pool.h"
#include "client/client.h"
#include "fuse/state/change_log.h"
#include "fuse/state/imposed_sizes.h"
#include "fuse/state/node_table.h"
#include "fuse/state/turns.h"
#include "fuse/wire/handshake.h"
#include "fuse/wire/kernel.h"

namespace pcache::fuse {

// Whether a failed lookup says that the node is not there, rather than that nobody can tell.
[[nodiscard]] inline bool MeansGone(const Error& error) {
  return error.code == Code::kNotFound || error.code == Code::kStale ||
         error.code == Code::kNotDirectory;
}

// Keeps the kernel's caches true and small, from threads of its own. For each change the client
// reports, it looks again at the nodes concerned and invalidates only what differs from what the
// kernel was told. Thread-safe.
class Notifier {
 public:
  // All must outlive it.
  Notifier(client::Client& client, Kernel& kernel, const Features& features, NodeTable& nodes,
           ChangeLog& changes, ImposedSizes& imposed_sizes);
  ~Notifier() { Stop(); }
  Notifier(const Notifier&) = delete;
  Notifier& operator=(const Notifier&) = delete;

  // These only take note.
  void Recheck(NodeId id);
  void RecheckAll() { NoteChange({.kind = client::Change::Kind::kEverything}); }
  // Asks the kernel to forget the node, again and again until it does or the node is opened.
  void Dismiss(NodeId id);
  void TrimIfCrowded();

  // Returns once the pages are gone. It waits for any READ of them, so it is only for requests that
  // hold no page lock. The wait can be cancelled, which the kernel's own cannot.
  [[nodiscard]] Status DropPages(NodeId id, ByteRange range);
  // Brings the kernel's pages and its end of the file up to what `file` has, for the same requests
  // and with the same wait. Nothing more is then sent about the changes so far: a notification
  // during a READ makes the kernel miss that the file ends there, and show zeros instead.
  [[nodiscard]] Status ShowOthersWrites(NodeId id, client::File& file);

  // Whether every change reported so far has been dealt with.
  [[nodiscard]] bool settled() const;

  // Waits for the notifications in progress, and sends no more.
  void Stop();

 private:
  struct Work {
    std::map<NodeId, int> nodes;  // With the attempts made so far.
    std::set<NodeId> directories;
    bool everything = false;

    [[nodiscard]] bool empty() const { return nodes.empty() && directories.empty() && !everything; }
  };

  Status Lengthen(NodeId id, const KnownNode& known, const client::Attributes& actual);
  Status SendAndWait(std::function<Status()> send);
  void NoteChange(const client::Change& change);
  void Wake();  // Needs mutex_.
  Duration Step();
  Work TakeWork();
  // Returns false if the node has to be tried again later.
  bool Reconcile(NodeId id);
  bool ReconcileAttributes(NodeId id, const KnownNode& before, const client::Attributes& actual);
  void Invalidate(const Entry& entry, NodeId id);
  void RepeatDismissals();
  void AskToForget(const std::vector<NodeId>& ids);

  client::Client& client_;
  Kernel& kernel_;
  const Features features_;
  NodeTable& nodes_;
  ChangeLog& changes_;
  ImposedSizes& imposed_sizes_;
  Turns turns_;  // At comparing a node with what the kernel has, and correcting it.

  mutable std::mutex mutex_;  // Guards everything below.
  Work work_;
  std::set<NodeId> dismissed_;
  bool working_ = false;
  bool woken_ = false;
  std::unique_ptr<Periodic> thread_;
  // Apart from `thread_`, which may be waiting for a directory that waits for the requester's file.
  std::unique_ptr<ThreadPool> page_droppers_;
  client::Client::Subscription subscription_;
};

}  // namespace pcache::fuse
