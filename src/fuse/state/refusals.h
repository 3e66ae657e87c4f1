#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string_view>
#include <unordered_map>

#include "base/clock.h"
#include "base/estate.h"
#include "base/ids.h"
#include "client/file.h"
#include "fuse/state/node_table.h"
#include "fuse/wire/protocol.h"

namespace pcache::fuse {

// The callers whose open was answered with ESTALE. The kernel then looks the whole path up afresh
// and opens again, but only once: a second ESTALE would reach the program. This recognises that
// second attempt, by the caller's thread id. Thread-safe.
class Refusals {
 public:
  explicit Refusals(Estate* estate = nullptr) : estate_(estate) {}

  // Takes over those that the estate has, but for the requests that were left `unanswered`.
  void Inherit(const std::set<uint64_t>& unanswered);

  // `to_write` is the file that the caller means to write, or 0.
  void Add(const fuse_in_header& refused, Ino to_write);
  // Whether this lookup is part of the walk that leads to a retry.
  [[nodiscard]] bool Follows(const fuse_in_header& lookup, std::string_view name) const;
  // Where that walk has got to. `found` is 0 if the name is missing. `file` is held until the
  // retry, so that a file which is replaced meanwhile can still be opened.
  void NoteLookup(const fuse_in_header& lookup, std::string_view name, NodeId found,
                  std::unique_ptr<client::File> file);
  [[nodiscard]] bool IsRetry(const fuse_in_header& open) const;
  // Call when an open has been answered with anything but a refusal.
  void Remove(const fuse_in_header& open);

  // Whether a writer is on its way back, and would be shut out by a passthrough handle.
  [[nodiscard]] bool AwaitsWriter(Ino ino) const;

 private:
  struct Refusal {
    NodeId node = 0;  // Where the caller has got to.
    Ino to_write = 0;
    Instant expires;
    // A missing name ends the walk, unless O_CREAT finds that someone else has just made it.
    std::optional<Entry> missing;
    std::unique_ptr<client::File> file;
    uint64_t request = 0;  // That was refused.
    Estate::Note note;
  };

  void Keep(uint64_t caller, Refusal& refusal);

  Estate* const estate_;
  mutable std::mutex mutex_;
  std::unordered_map<uint64_t, Refusal> by_caller_;  // Guarded by mutex_.
};

}  // namespace pcache::fuse
