#include "fuse/state/change_log.h"

#include <functional>

namespace pcache::fuse {

void ChangeLog::NoteReported(const client::Change& change) {
  using Kind = client::Change::Kind;
  switch (change.kind) {
    case Kind::kNode:
      Stamp(stamps_[SlotOf(Subject::kNode, change.ino)]);
      break;
    case Kind::kEntry:
      Stamp(stamps_[SlotOf(Subject::kEntry, change.ino, change.name)]);
      break;
    case Kind::kDirectory:
      Stamp(stamps_[SlotOf(Subject::kDirectory, change.ino)]);
      break;
    case Kind::kEverything:
      Stamp(everything_);
      break;
    case Kind::kQueued:
      break;
  }
}

void ChangeLog::NoteEdited(Ino ino) { Stamp(stamps_[SlotOf(Subject::kEdit, ino)]); }

bool ChangeLog::ReportedSince(Ticket ticket, const client::NodeRef& node) const {
  if (ticket == clock_) return false;
  return everything_ > ticket || stamps_[SlotOf(Subject::kNode, node.ino)] > ticket ||
         stamps_[SlotOf(Subject::kDirectory, node.parent)] > ticket ||
         stamps_[SlotOf(Subject::kEntry, node.parent, node.name)] > ticket;
}

bool ChangeLog::EditedSince(Ticket ticket, Ino ino) const {
  return stamps_[SlotOf(Subject::kEdit, ino)] > ticket;
}

size_t ChangeLog::SlotOf(Subject subject, Ino ino, std::string_view name) {
  constexpr uint64_t kSubjects = 4;
  const uint64_t key = ino + std::hash<std::string_view>()(name);
  return ((key * kSubjects) + static_cast<uint64_t>(subject)) % kSlots;
}

void ChangeLog::Stamp(std::atomic<Ticket>& slot) {
  const Ticket now = ++clock_;
  Ticket seen = slot;
  while (seen < now && !slot.compare_exchange_weak(seen, now)) {
  }
}

}  // namespace pcache::fuse
