#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/bytes.h"

namespace pcache::worker {

// Why bytes are entering the cache.
enum class Arrival : uint8_t {
  kDemand,     // A reader is waiting.
  kReadAhead,  // A reader is coming.
  kGuess,      // A reader may come.
  kWarm,       // The user asked.
  kPromotion,  // From a disk to the memory tier.
  kWritten,    // Dirty until now.
  kReturned,   // Lent or pinned until now, or found on disk at start.
};

// Whether the cluster counts on this worker for some bytes.
enum class Tenure : uint8_t {
  kOwn,
  kSpare,  // A copy of what another worker owns, so losing it costs the origin nothing.
};

// Decides what leaves the cache. Not thread-safe.
//
// Time is counted in bytes read or written. New data passes through a small window, and then enters
// the main part only by displacing something that is clearly colder. In shuffled epochs nothing is:
// whatever has waited longest is what will be read next. So the residents stay, and hit once an
// epoch. Spare copies only borrow the room that the main part does not need. docs/formats/cache.md
// has the rules.
class Eviction {
 public:
  using Tick = uint32_t;  // Wraps; only differences matter.
  enum class Queue : uint8_t {
    kAhead,      // In the window, and not yet read.
    kProbation,  // In the window, and read.
    kOnce,       // In the main part, and used once at most.
    kReused,     // In the main part, and used again.
    kSpare,      // Past the window, and a spare copy.
    kFavourite,  // The same, but hot.
    kHeld,       // Dirty, pinned or lent.
    kNone,
  };

  // The state that each evictable thing carries. It must not move between Add and Remove.
  class Item {
   public:
    [[nodiscard]] Queue queue() const { return queue_; }
    [[nodiscard]] bool hot() const { return uses_ == used_at_.size(); }
    [[nodiscard]] bool spare() const { return tenure_ == Tenure::kSpare; }

   private:
    friend class Eviction;

    Item* older_ = nullptr;
    Item* newer_ = nullptr;
    uint32_t cost_ = 0;
    Tick touched_at_ = 0;
    std::array<Tick, 3> used_at_{};  // Latest first; `uses_` of them are valid.
    uint8_t uses_ = 0;
    Queue queue_ = Queue::kNone;
    Tenure tenure_ = Tenure::kOwn;
  };

  // `max_items` is how many the index has memory for. Call before anything is evictable.
  void Configure(uint64_t capacity, uint64_t max_items, uint64_t history_bytes);
  // The room there really is, when the disk is shared with others.
  void SetLimit(uint64_t bytes) { limit_ = bytes; }

  // Starts as held. `key` finds what is remembered of an earlier stay.
  void Add(Item& item, uint64_t key);
  void Resize(Item& item, uint64_t bytes);
  // Makes the item evictable, or notes that more of it has come.
  void Place(Item& item, Arrival arrival);
  void SetTenure(Item& item, Tenure tenure);
  void Hold(Item& item);
  void Remove(Item& item);
  // Removes the item, and remembers its uses in case it comes back.
  void Evict(Item& item, uint64_t key);

  // Notes a read. Reads close together count as one use unless the file was `reopened`.
  void Touch(Item& item, uint64_t bytes, bool reopened);
  // Notes that everything fetched ahead for the item has been read.
  void Consume(Item& item);
  // Notes reads that went elsewhere.
  void Advance(uint64_t bytes) { clock_ += bytes; }

  // What should go next; null if everything is held.
  [[nodiscard]] Item* Victim();
  // How many more bytes may arrive for that reason without harm.
  [[nodiscard]] uint64_t RoomFor(Arrival arrival);

 private:
  struct List {
    Item* oldest = nullptr;
    Item* newest = nullptr;
    uint64_t cost = 0;
  };
  struct Ghost {
    uint32_t tag = 0;
    std::array<Tick, 2> used_at{};
    uint8_t uses = 0;
  };

  [[nodiscard]] List& ListOf(Queue queue) { return lists_[static_cast<size_t>(queue)]; }
  [[nodiscard]] uint64_t CostOf(Queue queue) const {
    return lists_[static_cast<size_t>(queue)].cost;
  }
  [[nodiscard]] Tick now() const { return static_cast<Tick>(clock_ / tick_bytes_); }
  [[nodiscard]] uint64_t BytesSince(Tick then) const { return (now() - then) * tick_bytes_; }
  [[nodiscard]] uint64_t Evictable() const;
  [[nodiscard]] uint64_t Window() const;
  [[nodiscard]] uint64_t MainCost() const { return CostOf(Queue::kOnce) + CostOf(Queue::kReused); }
  [[nodiscard]] uint64_t MainQuota() const { return Evictable() - Window(); }
  [[nodiscard]] bool Stale(const Item* item) const;
  [[nodiscard]] bool Outruns(const Item& item, const Item& resident) const;
  [[nodiscard]] Item* LongestIdle();
  [[nodiscard]] Item* Loser(const Item& candidate);

  void Move(Item& item, Queue queue);
  void Admit(Item& item);
  void CountUse(Item& item, bool reopened);
  void Settle();

  std::array<List, static_cast<size_t>(Queue::kNone)> lists_;
  uint64_t limit_ = 0;
  uint64_t min_cost_ = 0;
  uint64_t tick_bytes_ = 1;
  uint64_t clock_ = 0;
  // About the longest that anything has lately waited between two uses, in bytes read.
  uint64_t horizon_ = 0;
  uint64_t last_main_hit_ = 0;
  bool reads_ahead_ = false;
  bool main_has_room_ = true;
  size_t max_ghosts_ = 1;
  std::vector<Ghost> ghosts_;  // Indexed by key; allocated by the first eviction.
};

}  // namespace pcache::worker
