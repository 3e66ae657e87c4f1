#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/result.h"
#include "fuse/state/numbering.h"
#include "fuse/wire/protocol.h"

namespace pcache::fuse {

// Numbers the things that the kernel has open. Thread-safe.
template <typename Handle>
class HandleTable {
 public:
  explicit HandleTable(const Estate* estate) : next_id_(FirstNumberIn(estate)) {}

  [[nodiscard]] HandleId NewId() { return next_id_++; }
  void Add(HandleId id, std::shared_ptr<Handle> handle) {
    const std::scoped_lock lock(mutex_);
    handles_.emplace(id, std::move(handle));
  }

  [[nodiscard]] Result<std::shared_ptr<Handle>> Get(HandleId id) const {
    const std::scoped_lock lock(mutex_);
    const auto found = handles_.find(id);
    if (found == handles_.end()) return NotOpen(id);
    return found->second;
  }

  [[nodiscard]] Result<std::shared_ptr<Handle>> Remove(HandleId id) {
    const std::scoped_lock lock(mutex_);
    auto removed = handles_.extract(id);
    if (removed.empty()) return NotOpen(id);
    return std::move(removed.mapped());
  }

  // A search of them all, for rare cases.
  template <typename Predicate>
  [[nodiscard]] std::vector<std::shared_ptr<Handle>> Select(Predicate wanted) const {
    const std::scoped_lock lock(mutex_);
    std::vector<std::shared_ptr<Handle>> selected;
    for (const auto& [id, handle] : handles_) {
      if (wanted(*handle)) selected.push_back(handle);
    }
    return selected;
  }

  [[nodiscard]] size_t size() const {
    const std::scoped_lock lock(mutex_);
    return handles_.size();
  }

 private:
  static std::unexpected<Error> NotOpen(HandleId id) {
    return Fail(Code::kInvalid, "handle {} is not open", id);
  }

  std::atomic<HandleId> next_id_;
  mutable std::mutex mutex_;
  std::unordered_map<HandleId, std::shared_ptr<Handle>> handles_;  // Guarded by mutex_.
};

}  // namespace pcache::fuse
