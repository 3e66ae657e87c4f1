#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "dataset/layout/layout.h"

namespace pcache::dataset::layout {

// The body of a manifest, whose pages are checked when they are first asked for. Threads that meet
// on a page both check it, which is harmless, so there is no lock.
class Pages {
 public:
  // The checksums follow `body`.
  explicit Pages(ByteView body) : body_(body), checked_((body.size() / kPageBytes / 64) + 1) {}

  // The range must lie in the body. Null if it is damaged.
  [[nodiscard, gnu::always_inline]] const uint8_t* Get(uint64_t offset, uint64_t length) const {
    const bool known =
        length <= kPageBytes - (offset % kPageBytes) && IsChecked(offset / kPageBytes);
    if (!known && !Check(offset, length)) [[unlikely]] {
      return nullptr;
    }
    return reinterpret_cast<const uint8_t*>(body_.data()) + offset;
  }

 private:
  [[nodiscard, gnu::always_inline]] bool IsChecked(uint64_t page) const {
    return ((checked_[page / 64].load(std::memory_order_relaxed) >> (page % 64)) & 1) != 0;
  }

  [[gnu::noinline]] bool Check(uint64_t offset, uint64_t length) const {
    for (uint64_t page = offset / kPageBytes; page * kPageBytes < offset + length; ++page) {
      if (IsChecked(page)) continue;
      const ByteView rest = body_.subspan(page * kPageBytes);
      const auto expected = Load<uint64_t>(body_.data() + body_.size() + (page * sizeof(uint64_t)));
      if (HashOfPiece(rest.first(std::min(rest.size(), kPageBytes))) != expected) return false;
      checked_[page / 64].fetch_or(uint64_t{1} << (page % 64), std::memory_order_relaxed);
    }
    return true;
  }

  ByteView body_;
  mutable std::vector<std::atomic<uint64_t>> checked_;  // A bit for each page.
};

// One section of the body.
class Region {
 public:
  Region(const Pages& pages, uint64_t offset, uint64_t size)
      : pages_(&pages), offset_(offset), size_(size) {}

  [[nodiscard]] uint64_t size() const { return size_; }

  // Null if the range is damaged or is not inside. At least 16 more bytes can be loaded after it,
  // unchecked, because a checksum and the magic follow the body.
  [[nodiscard, gnu::always_inline]] const uint8_t* Get(uint64_t offset, uint64_t length) const {
    if (offset > size_ || length > size_ - offset) [[unlikely]] {
      return nullptr;
    }
    return pages_->Get(offset_ + offset, length);
  }

 private:
  const Pages* pages_;
  uint64_t offset_;
  uint64_t size_;
};

}  // namespace pcache::dataset::layout
