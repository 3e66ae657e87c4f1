#pragma once

#include <algorithm>
#include <cstdint>

namespace pcache::fuse {

// Where the kernel may take a file to end, which is where it stops reads and puts appends.
//
// That need not be the size it was last told. It applies a reply only when the caller next runs,
// and drops it without a word if anything else has touched the inode since the request was made.
class SizeBounds {
 public:
  SizeBounds() = default;
  SizeBounds(uint64_t least, uint64_t most) : least_(least), most_(most) {}

  [[nodiscard]] uint64_t least() const { return least_; }
  [[nodiscard]] uint64_t most() const { return most_; }
  [[nodiscard]] uint64_t likely_least() const { return std::max(least_, pushed_); }
  [[nodiscard]] bool Is(uint64_t size) const { return likely_least() == size && most_ == size; }
  // This does not count on a push, so that no append is lost to a kernel that ignores one.
  [[nodiscard]] bool Allows(uint64_t size) const { return least_ <= size && size <= most_; }

  // The kernel may or may not take this size.
  void Offer(uint64_t size) {
    Cut(size);
    most_ = std::max(most_, size);
  }

  // The kernel may take this size if its own is larger.
  void Cut(uint64_t size) {
    least_ = std::min(least_, size);
    pushing_ = std::min(pushing_, size);
    pushed_ = std::min(pushed_, size);
  }

  // The kernel takes this size unless its own is larger.
  void Reach(uint64_t size) {
    least_ = std::max(least_, size);
    most_ = std::max(most_, size);
  }

  // Around Kernel::Lengthen.
  void BeginPush(uint64_t size) {
    Offer(size);
    pushing_ = size;
  }
  void EndPush() { pushed_ = std::max(pushed_, pushing_); }

 private:
  uint64_t least_ = 0;
  uint64_t most_ = 0;
  uint64_t pushing_ = 0;
  uint64_t pushed_ = 0;
};

}  // namespace pcache::fuse
