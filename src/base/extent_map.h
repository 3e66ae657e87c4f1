#pragma once

#include <map>
#include <vector>

#include "base/bytes.h"
#include "base/ids.h"

namespace pcache {

// A run of a file's bytes, and where in a blob they are.
struct Extent {
  uint64_t offset = 0;
  uint64_t length = 0;
  BlobId blob;
  uint64_t blob_offset = 0;
  bool dirty = false;

  [[nodiscard]] uint64_t end() const { return offset + length; }
  [[nodiscard]] ByteRange range() const { return {offset, length}; }
  // The part inside `window`, which must overlap it.
  [[nodiscard]] Extent Within(ByteRange window) const;
  // Whether the two put the same blob at the same place in the file.
  [[nodiscard]] bool InLineWith(const Extent& other) const {
    return blob == other.blob && blob_offset - offset == other.blob_offset - other.offset;
  }
  // Summed over a file's extents, this depends on which bytes are where, not on how they are split.
  [[nodiscard]] uint64_t Fingerprint() const;
  bool operator==(const Extent&) const = default;
};

// Extents that never overlap. Neighbours that continue each other become one. Not thread-safe.
class ExtentMap {
 public:
  // Replaces whatever was in that range.
  void Overlay(Extent extent);
  void Erase(ByteRange range);
  void Truncate(uint64_t size) { Erase({size, UINT64_MAX - size}); }

  // The parts inside `window`, in order.
  [[nodiscard]] std::vector<Extent> Slice(ByteRange window) const;
  [[nodiscard]] std::vector<Extent> All() const { return Slice({0, UINT64_MAX}); }

  [[nodiscard]] size_t count() const { return extents_.size(); }
  [[nodiscard]] uint64_t bytes() const { return bytes_; }
  [[nodiscard]] uint64_t fingerprint() const { return fingerprint_; }

 private:
  std::map<uint64_t, Extent> extents_;  // By end, so upper_bound finds the one around an offset.
  uint64_t bytes_ = 0;
  uint64_t fingerprint_ = 0;
};

}  // namespace pcache
