#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

#include "client/types.h"

namespace pcache::fuse {

// Answers "may this have changed since I asked?" in fixed space, sometimes with a needless yes.
// It covers the time in which an answer is on its way to the kernel and not yet in the node table,
// where a change would go unnoticed. Thread-safe.
class ChangeLog {
 public:
  // Take one before asking the client.
  using Ticket = uint64_t;
  [[nodiscard]] Ticket ticket() const { return clock_; }

  // For what the client reports, which may be mere housekeeping.
  void NoteReported(const client::Change& change);
  // For what a request through this mount has just done.
  void NoteEdited(Ino ino);

  [[nodiscard]] bool ReportedSince(Ticket ticket, const client::NodeRef& node) const;
  [[nodiscard]] bool EditedSince(Ticket ticket, Ino ino) const;

 private:
  enum class Subject : uint8_t { kNode, kEntry, kDirectory, kEdit };
  static constexpr size_t kSlots = 8192;

  static size_t SlotOf(Subject subject, Ino ino, std::string_view name = {});
  void Stamp(std::atomic<Ticket>& slot);

  std::atomic<Ticket> clock_ = 0;
  std::atomic<Ticket> everything_ = 0;
  std::array<std::atomic<Ticket>, kSlots> stamps_{};
};

}  // namespace pcache::fuse
