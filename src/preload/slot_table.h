#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

namespace pcache::preload {

// A cache of fixed size in which nobody ever waits, so that it can be used from a signal handler
// and after any kind of fork. A caller who would have to wait gets nothing instead. A thread that
// vanishes in the middle of a call costs one slot.
//
// All zeros is an empty table, and it is never destroyed, so a static one works from before the
// first constructor until after the last destructor. Times are milliseconds. `Key` has Hash().
template <typename Key, typename Value, size_t kSlots>
class SlotTable {
  struct Slot;

 public:
  // A failure to make a value is remembered for this long. A value that was used within it is not
  // displaced, because making values over and over costs more than going without.
  static constexpr int64_t kPatience = 1000;

  // Keeps a value alive.
  class Hold {
   public:
    Hold() = default;
    Hold(Hold&& other) noexcept : slot_(std::exchange(other.slot_, nullptr)) {}
    ~Hold() {
      if (slot_ != nullptr) slot_->state.fetch_sub(1, std::memory_order_release);
    }

    explicit operator bool() const { return slot_ != nullptr; }
    const Value& operator*() const { return slot_->item()->value; }
    const Value* operator->() const { return &**this; }

   private:
    friend SlotTable;
    explicit Hold(Slot* slot) : slot_(slot) {}

    Slot* slot_ = nullptr;
  };

  // `make` returns std::optional<Value>, and may be slow.
  template <typename Make>
  [[nodiscard]] Hold FindOrMake(const Key& key, int64_t now, Make make) {
    const uint64_t hash = key.Hash();
    for (size_t way = 0; way < kWays; ++way) {
      Slot& slot = SlotAt(hash, way);
      if (slot.hash.load(std::memory_order_relaxed) != hash) continue;
      if (Hold hold = TryHold(slot)) {
        if (slot.item()->key != key) continue;
        if (slot.IdleFor(now) > 0) slot.used.store(now, std::memory_order_relaxed);
        return hold;
      }
      // Someone is making it, or has just failed to.
      if (slot.state.load(std::memory_order_relaxed) != kEmpty && slot.IdleFor(now) < kPatience) {
        return {};
      }
    }

    Slot* slot = ClaimFor(hash, now);
    if (slot == nullptr) return {};
    slot->used.store(now, std::memory_order_relaxed);
    slot->hash.store(hash, std::memory_order_relaxed);
    std::optional<Value> value = make();
    const bool made = value.has_value();
    if (made) std::construct_at(slot->item(), key, *std::move(value));
    slot->state.store(made ? kFull + 1 : kFailed, std::memory_order_release);
    return Hold(made ? slot : nullptr);
  }

  // Destroys the values that nobody holds, and that nobody has asked for in `idle`.
  void DropIdle(int64_t now, int64_t idle) {
    for (Slot& slot : slots_) {
      if (slot.state.load(std::memory_order_relaxed) == kFull && slot.IdleFor(now) >= idle &&
          TryClaim(slot)) {
        slot.state.store(kEmpty, std::memory_order_release);
      }
    }
  }

 private:
  static constexpr size_t kWays = std::min<size_t>(kSlots, 8);

  // The states of a slot. Beyond kFull, they count its holders.
  static constexpr uint32_t kEmpty = 0;
  static constexpr uint32_t kClaimed = 1;
  static constexpr uint32_t kFailed = 2;
  static constexpr uint32_t kFull = 3;

  struct Item {
    Item(const Key& its_key, Value&& its_value) : key(its_key), value(std::move(its_value)) {}
    Key key;
    Value value;
  };

  struct Slot {
    std::atomic<uint32_t> state = kEmpty;
    // These two are hints, which may be read in any state.
    std::atomic<uint64_t> hash = 0;
    std::atomic<int64_t> used = 0;
    alignas(Item) std::array<std::byte, sizeof(Item)> storage{};

    [[nodiscard]] Item* item() { return reinterpret_cast<Item*>(storage.data()); }
    [[nodiscard]] int64_t IdleFor(int64_t now) const {
      return now - used.load(std::memory_order_relaxed);
    }
  };

  Slot& SlotAt(uint64_t hash, size_t way) { return slots_[((hash % kSlots) + way) % kSlots]; }

  static Hold TryHold(Slot& slot) {
    uint32_t state = slot.state.load(std::memory_order_relaxed);
    while (state >= kFull) {
      if (slot.state.compare_exchange_weak(state, state + 1, std::memory_order_acquire)) {
        return Hold(&slot);
      }
    }
    return {};
  }

  // Leaves it without a value.
  static bool TryClaim(Slot& slot) {
    uint32_t state = slot.state.load(std::memory_order_relaxed);
    if (state == kClaimed || state > kFull ||
        !slot.state.compare_exchange_strong(state, kClaimed, std::memory_order_acquire)) {
      return false;
    }
    if (state == kFull) std::destroy_at(slot.item());
    return true;
  }

  Slot* ClaimFor(uint64_t hash, int64_t now) {
    for (const uint32_t wanted : {kEmpty, kFailed, kFull}) {
      for (size_t way = 0; way < kWays; ++way) {
        Slot& slot = SlotAt(hash, way);
        if (slot.state.load(std::memory_order_relaxed) != wanted) continue;
        if ((wanted != kFull || slot.IdleFor(now) >= kPatience) && TryClaim(slot)) return &slot;
      }
    }
    return nullptr;
  }

  std::array<Slot, kSlots> slots_{};
};

}  // namespace pcache::preload
