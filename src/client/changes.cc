#include "client/changes.h"

#include <algorithm>

#include "base/hash.h"
#include "rpc/content.h"

namespace pcache::client {

void Changes::Overlay(const Extent& extent) {
  extents.Overlay(extent);
  if (extent.blob) min_size = std::max(min_size, extent.end());
}

void Changes::Resize(uint64_t size, bool may_shrink) {
  min_size = size;
  if (!may_shrink) return;
  truncate = std::min(size, truncate.value_or(size));
  extents.Truncate(size);
}

void Changes::AddTo(pb::CommitWritesRequest& request) const {
  if (truncate) request.set_truncate(*truncate);
  request.set_min_size(min_size);
  request.set_mtime_ns(mtime_ns);
  for (const Extent& extent : extents.All()) *request.add_extents() = rpc::ToWire(extent);
}

Changes ChangesOf(const std::vector<pb::ChangeNote>& notes) {
  Changes changes;
  for (const pb::ChangeNote& note : notes) {
    changes.mtime_ns = note.mtime_ns();
    if (note.has_extent()) changes.Overlay(rpc::FromWire(note.extent()));
    if (note.has_resize()) changes.Resize(note.resize().size(), note.resize().may_shrink());
  }
  return changes;
}

void ChangeNotes::Begin(const pb::WriterNote& writer) {
  writer_ = writer;
  writer_.set_batch(Random64() | 1);
  head_.Write(writer_);
}

void ChangeNotes::Overlay(const Extent& extent) {
  if (estate_ == nullptr) return;
  const bool continues = last_.blob && last_.end() == extent.offset && last_.InLineWith(extent);
  if (continues) {
    last_.length += extent.length;
  } else {
    last_ = extent;
  }
  pb::ChangeNote change;
  *change.mutable_extent() = rpc::ToWire(last_);
  Add(std::move(change), continues);
}

void ChangeNotes::Resize(uint64_t size, bool may_shrink) {
  if (estate_ == nullptr) return;
  last_ = {};
  pb::ChangeNote change;
  change.mutable_resize()->set_size(size);
  change.mutable_resize()->set_may_shrink(may_shrink);
  Add(std::move(change), /*replaces_last=*/false);
}

void ChangeNotes::Add(pb::ChangeNote change, bool replaces_last) {
  change.set_batch(writer_.batch());
  change.set_mtime_ns(SystemClock().NowNs());
  if (!replaces_last) changes_.emplace_back(estate_, Estate::Kind::kChange);
  changes_.back().Write(change);
}

void ChangeNotes::Sending(const pb::Caller& caller) {
  if (estate_ == nullptr) return;
  *writer_.mutable_caller() = caller;
  head_.Write(writer_);
}

void ChangeNotes::End(const pb::WriterNote& writer) {
  head_.Write(writer);
  changes_.clear();
  last_ = {};
}

}  // namespace pcache::client
