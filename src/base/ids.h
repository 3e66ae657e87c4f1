#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace pcache {

using Ino = uint64_t;
using LinkId = uint64_t;
using LeaseId = uint64_t;
using WorkerId = uint64_t;
using Revision = uint64_t;

// Names bytes that never change. All zeros means "no blob".
struct BlobId {
  uint64_t high = 0;
  uint64_t low = 0;

  // A client's blobs have ids that say more; see base/written_blob.h.
  [[nodiscard]] static BlobId Random();
  // For one version of an object that was found in an origin.
  [[nodiscard]] static BlobId OfObject(LinkId link, std::string_view key, std::string_view version);
  // The inverse of bytes(). Anything but 16 bytes gives "no blob".
  [[nodiscard]] static BlobId FromBytes(std::string_view bytes);

  // 16 bytes, big-endian.
  [[nodiscard]] std::string bytes() const;
  [[nodiscard]] std::string hex() const;

  explicit operator bool() const { return high != 0 || low != 0; }
  auto operator<=>(const BlobId&) const = default;
};

// Eight bytes that sort as the number does.
[[nodiscard]] std::string BigEndian(uint64_t value);
// Reads the first eight bytes, or as many as there are.
[[nodiscard]] uint64_t FromBigEndian(std::string_view bytes);

}  // namespace pcache

template <>
struct std::hash<pcache::BlobId> {
  size_t operator()(const pcache::BlobId& id) const noexcept { return id.high ^ id.low; }
};
