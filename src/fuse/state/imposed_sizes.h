#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "base/clock.h"
#include "base/result.h"
#include "fuse/wire/protocol.h"

namespace pcache::fuse {

// The kernel takes the size in a reply to SETATTR or LINK even if it has had a newer one since, so
// a newer one must wait its turn. It takes it when the caller next runs, and does not say so. This
// goes by what it asks next, or else allows the caller `kPatience`. Thread-safe.
class ImposedSizes {
 public:
  static constexpr Duration kPatience = 1s;

  // Lives while such a request is handled. The kernel makes one at a time for a node.
  class Call {
   public:
    Call(ImposedSizes& sizes, NodeId node, uint32_t thread);
    ~Call();
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;

    void Imposes(uint64_t size) { size_ = size; }

   private:
    ImposedSizes& sizes_;
    const NodeId node_;
    uint64_t serial_ = 0;
    std::optional<uint64_t> size_;
  };

  // Signs that the last reply has been taken: its caller waits for another, or a request has come
  // that needs the same lock of the kernel's. `thread` is 0 if it is in another PID namespace.
  void NoteCaller(NodeId node, uint32_t thread);
  void NoteDataEdit(NodeId node);

  // These wait only for a call that has begun already, and can be cancelled.
  [[nodiscard]] Status AwaitReply(NodeId node);
  [[nodiscard]] Status AwaitTakenUnless(NodeId node, uint64_t harmless_size);

 private:
  struct Pending {
    uint64_t serial = 0;
    uint32_t thread = 0;
    std::optional<uint64_t> size;       // Once it is answered,
    Instant taken_by = Instant::max();  // and likewise.
  };

  template <typename Predicate>
  Status Await(NodeId node, Predicate suffices);
  void Sweep(Instant now);  // Needs mutex_.

  std::mutex mutex_;  // Guards everything below.
  std::condition_variable changed_;
  std::unordered_map<NodeId, Pending> pending_;
  uint64_t calls_ = 0;
  Instant next_sweep_;
};

}  // namespace pcache::fuse
