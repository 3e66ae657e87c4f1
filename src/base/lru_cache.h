#pragma once

#include <cstdint>
#include <list>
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

  [[nodiscard]] uint64_t cost() const { return cost_; }

 private:
  struct Item {
    Key key;
    Value value;
    uint64_t cost;
  };

  uint64_t capacity_;
  uint64_t cost_ = 0;
  std::list<Item> items_;  // Most recently used first.
  std::unordered_map<Key, typename std::list<Item>::iterator, Hash> index_;
};

}  // namespace pcache
