#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/periodic.h"
#include "client/datasets/mapping.h"
#include "client/datasets/supply.h"

namespace pcache::client {

// The objects of a version that this node has whole, in this process's memory. Thread-safe.
//
// A file that a worker has lent is only ever removed whole, so a mapping needs neither the
// descriptor nor the loan, and both go back at once. Mapped objects therefore hold up no eviction
// and no write, and outlast the worker. In return they are let go within a second of being evicted,
// so that the disk has the space. And they are borrowed anew twice a minute, which counts as a use.
class LocalObjects {
  struct Era;

 public:
  // Keeps every mapping that it can see alive. It is for copying, not for waiting.
  class View {
   public:
    // Empty if it is not mapped. Takes no lock.
    [[nodiscard]] ByteView Of(dataset::ObjectIndex object) const {
      const Mapping* mapping = owner_.slots_[object].mapping.load(std::memory_order_acquire);
      return mapping != nullptr ? mapping->bytes() : ByteView();
    }

   private:
    friend class LocalObjects;
    View(const LocalObjects& owner, std::shared_ptr<Era> era)
        : owner_(owner), era_(std::move(era)) {}

    const LocalObjects& owner_;
    std::shared_ptr<Era> era_;
  };

  // Objects that are too small to be lent are copied, up to `max_copied_bytes` in all. The
  // references must outlive it.
  LocalObjects(const dataset::Manifest& manifest, Supply& supply, bool enabled,
               uint64_t max_copied_bytes);

  [[nodiscard]] View Look();

  // Maps those that are whole here, and says whether there were any. Unless `now`, it passes over
  // those that it has just asked about.
  bool Map(std::span<const dataset::ObjectIndex> objects, bool now = false);
  // Unmaps the object, and does not map it again for that long.
  void Shun(dataset::ObjectIndex object, Duration duration);

 private:
  struct Slot {
    std::atomic<const Mapping*> mapping = nullptr;
    std::atomic<Instant> ask_at;
  };
  struct Held {
    std::unique_ptr<Mapping> mapping;
    Instant since;
  };

  [[nodiscard]] Status MapOne(dataset::ObjectIndex object);
  [[nodiscard]] Result<std::unique_ptr<Mapping>> Copy(dataset::ObjectIndex object, uint64_t size);
  void Unmap(std::span<const dataset::ObjectIndex> objects);
  void Sweep();

  const dataset::Manifest& manifest_;
  Supply& supply_;
  const bool enabled_;
  const uint64_t max_copied_bytes_;
  std::vector<Slot> slots_;

  std::mutex mutex_;  // Guards what follows, and changes to the slots' mappings.
  std::map<dataset::ObjectIndex, Held> held_;
  uint64_t copied_bytes_ = 0;
  std::shared_ptr<Era> era_;
  std::optional<Periodic> sweeper_;  // From the first mapping on.
};

}  // namespace pcache::client
