#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <optional>
#include <unordered_map>
#include <utility>

namespace pcache {

// A map that forgets its least recently used items to stay within a total cost. Not thread-safe.
template <typename Key, typename Value, typename Hash = std::hash<Key>>
class LruCache {
 public:
  explicit LruCache(uint64_t capacity) : capacity_(capacity) {}

  // The pointer lasts until the next Put or Erase.
  [[nodiscard]] Value* Find(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    items_.splice(items_.begin(), items_, found->second);
    return &found->second->value;
  }

  // The newest item is kept even if it alone exceeds the capacity.
  Value& Put(const Key& key, Value value, uint64_t cost = 1) {
    Erase(key);
    items_.push_front({key, std::move(value), cost});
    index_.emplace(key, items_.begin());
    cost_ += cost;
    while (cost_ > capacity_ && items_.size() > 1) Erase(items_.back().key);
    return items_.front().value;
  }

  void Erase(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return;
    const auto item = found->second;
    cost_ -= item->cost;
    index_.erase(found);
    items_.erase(item);
  }

  // Looks at the next few items, and erases those for which `is_dead(key, value)`. A call for each
  // Put keeps the memory in step with what is alive, however large the capacity.
  template <typename IsDead>
  void Sweep(const IsDead& is_dead) {
    for (int step = 0; step < kBucketsInSweep; ++step) {
      const size_t bucket = swept_++ % index_.bucket_count();
      const auto dead = std::find_if(index_.begin(bucket), index_.end(bucket), [&](const auto& at) {
        return is_dead(at.first, at.second->value);
      });
      if (dead != index_.end(bucket)) Erase(dead->second->key);
    }
  }

  // Removes and returns the least recently used, if there is one and `is_due(value)`.
  template <typename IsDue>
  [[nodiscard]] std::optional<Value> TakeOldestIf(const IsDue& is_due) {
    if (items_.empty() || !is_due(items_.back().value)) return std::nullopt;
    std::optional<Value> taken = std::move(items_.back().value);
    Erase(items_.back().key);
    return taken;
  }

  [[nodiscard]] uint64_t cost() const { return cost_; }

 private:
  static constexpr int kBucketsInSweep = 4;

  struct Item {
    Key key;
    Value value;
    uint64_t cost;
  };

  uint64_t capacity_;
  uint64_t cost_ = 0;
  size_t swept_ = 0;
  std::list<Item> items_;  // Most recently used first.
  std::unordered_map<Key, typename std::list<Item>::iterator, Hash> index_;
};

}  // namespace pcache
