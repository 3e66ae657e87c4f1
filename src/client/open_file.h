#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <set>

#include "client/blob_writer.h"
#include "client/changes.h"
#include "client/file.h"
#include "client/reader.h"
#include "client/resumption.h"
#include "client/services.h"

namespace pcache::client {

// A file that this client has open, however many times: what the master last said about it, with
// our uncommitted changes on top. Thread-safe.
class OpenFile {
 public:
  enum class Commit : uint8_t {
    kVisible,  // Other clients see the changes.
    kClosed,   // And the upload need not wait for more.
    kDurable,  // And they survive a power failure.
  };

  // How things stood when a handle was opened.
  struct Opening {
    uint64_t losses = 0;
    LeaseId lease = 0;
  };

  // How long changes may stay invisible to other clients while their writer keeps the file open.
  static constexpr Duration kCommitInterval = 1s;

  OpenFile(const Services& services, NodeRef ref, Snapshot node);

  [[nodiscard]] Ino ino() const { return ino_; }

  // Before any other use.
  void Inherit(const Inheritance& earlier);

  // Takes in a newer description. False if it is of an object that replaced this one outside.
  bool Adopt(const Snapshot& node);
  // Asks the master again if a change has been heard of.
  [[nodiscard]] Status Revalidate();
  // Asks it again if the grants that came with the last answer are getting old.
  [[nodiscard]] Status RenewGrants();
  [[nodiscard]] Attributes attributes() const;
  [[nodiscard]] NodeRef ref() const;

  [[nodiscard]] Result<size_t> Read(Reader& reader, uint64_t offset, ByteBuffer out);
  [[nodiscard]] uint64_t Seek(uint64_t offset, bool data) const;
  [[nodiscard]] Result<std::unique_ptr<Descriptor>> Borrow(Lend lend);

  // A writer brackets its work with these. `created` means that the master awaits its close.
  void AddWriter(bool created);
  void RemoveWriter();
  [[nodiscard]] Status Write(const Opening& by, uint64_t offset, ByteView bytes);
  [[nodiscard]] Status Resize(const Opening& by, uint64_t size, bool may_shrink);
  [[nodiscard]] Status PunchHole(const Opening& by, ByteRange range);
  [[nodiscard]] Status CommitChanges(Commit level);
  // Commits changes older than `age`, unless a writer is busy with the file right now.
  void CommitIfOlder(Duration age);
  // After closing or syncing: waits until the origin has what was committed, if the link is
  // write-through or too few workers hold it.
  [[nodiscard]] Status AwaitOriginIfNeeded();

  [[nodiscard]] Opening NewOpening() const;
  // Once writes are lost, every later write, sync and close of the handles that were open says so.
  [[nodiscard]] Status CheckNoLoss(const Opening& since) const;
  // The lease under which its oldest lock was taken, or 0. A lock ends with its lease, and so do
  // the writes of the handles that may be counting on it.
  void NoteLocks(LeaseId lease) { locked_under_ = lease; }

 private:
  // These need mutex_.
  bool AdoptLocked(const Snapshot& node);
  void Rebuild();
  Changes& BeginChange();
  [[nodiscard]] pb::WriterNote Standing() const;

  // These need write_mutex_.
  Status Store(uint64_t offset, ByteView bytes);
  Status CheckQuota(uint64_t end);
  Status MakeRoomForExtents();
  Status PrepareChange(const Opening& by);
  Status SettleEarlierChanges();
  Status CommitLocked(Commit level);
  Status Flush(Commit level);
  pb::FlushBlobsRequest PlanFlush(Commit level);
  Status SendUnsettled();
  void NoteCommitted(const Snapshot& node, const pb::CommitWritesRequest& request);
  void Lose(const Error& cause);

  Result<bool> AwaitNewSource(const Reader::Plan& failed, Code cause);

  const Services& services_;
  const Ino ino_;

  // Held across a whole write or commit, and taken before mutex_. Guards the next eight.
  std::mutex write_mutex_;
  BlobWriter blobs_;
  ChangeNotes notes_;
  uint64_t allowed_size_ = 0;    // By its quotas, when they were last asked about.
  LeaseId lease_ = 0;            // For the change that is being made.
  bool awaiting_close_ = false;  // The master thinks that more is coming.
  std::set<BlobId> unclosed_;    // Committed since the last close or sync.
  Revision writing_since_ = 0;   // Of the node, at the first change since then.
  // The commit of `changes_`, while its fate is unknown. Nothing is added to them meanwhile, and
  // it is only ever sent again as it is: as a new one, it could undo other clients' later writes.
  std::optional<pb::CommitWritesRequest> unsettled_;
  std::atomic<bool> short_of_copies_ = false;  // Of something that was committed.
  std::atomic<LeaseId> locked_under_ = 0;

  mutable std::mutex mutex_;  // Never held across a call. Guards everything below.
  NodeRef ref_;
  Snapshot node_;
  Revision checked_ = 0;
  bool replaced_ = false;
  std::optional<Changes> changes_;  // Changed only under both locks.
  ExtentMap extents_;
  uint64_t size_ = 0;
  int writers_ = 0;
  std::pair<uint64_t, Error> losses_;  // How many times, and the latest cause.
};

}  // namespace pcache::client
