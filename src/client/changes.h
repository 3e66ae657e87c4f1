#pragma once

#include <optional>
#include <vector>

#include "base/clock.h"
#include "base/estate.h"
#include "base/extent_map.h"
#include "proto/estate.pb.h"
#include "proto/master.pb.h"

namespace pcache::client {

// A file's uncommitted changes, in the order that the master applies them.
struct Changes {
  std::optional<uint64_t> truncate;
  ExtentMap extents;  // One without a blob is a hole.
  uint64_t min_size = 0;
  int64_t mtime_ns = 0;
  LeaseId lease = 0;
  Instant began;

  void Overlay(const Extent& extent);
  void Resize(uint64_t size, bool may_shrink);
  void AddTo(pb::CommitWritesRequest& request) const;
};

// Those that the notes add up to.
[[nodiscard]] Changes ChangesOf(const std::vector<pb::ChangeNote>& notes);

// One file's changes as notes in an estate; without one it does nothing. For one thread at a time.
class ChangeNotes {
 public:
  explicit ChangeNotes(Estate* estate) : estate_(estate), head_(estate, Estate::Kind::kWriter) {}

  // Before the first change after each commit. `writer` lacks its batch.
  void Begin(const pb::WriterNote& writer);
  void Overlay(const Extent& extent);
  void Resize(uint64_t size, bool may_shrink);
  // Before their commit is sent.
  void Sending(const pb::Caller& caller);
  // They have been committed or lost. What `writer` says stands until the next Begin.
  void End(const pb::WriterNote& writer);

  explicit operator bool() const { return estate_ != nullptr; }

 private:
  void Add(pb::ChangeNote change, bool replaces_last);

  Estate* const estate_;
  pb::WriterNote writer_;
  std::vector<Estate::Note> changes_;
  Extent last_;        // Of the last note, if that is a write.
  Estate::Note head_;  // Goes first, since without it the rest mean nothing.
};

}  // namespace pcache::client
