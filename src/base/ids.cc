#include "base/ids.h"

#include <xxhash.h>

#include "base/hash.h"
#include "base/text.h"

namespace pcache {

BlobId BlobId::Random() { return {Random64(), Random64()}; }

BlobId BlobId::OfObject(LinkId link, std::string_view key, std::string_view version) {
  std::string name = BigEndian(link);
  name.append(key).append(1, '\0').append(version);
  const XXH128_hash_t hash = XXH3_128bits(name.data(), name.size());
  return {hash.high64, hash.low64};
}

BlobId BlobId::FromBytes(std::string_view bytes) {
  if (bytes.size() != 16) return {};
  return {FromBigEndian(bytes), FromBigEndian(bytes.substr(8))};
}

std::string BlobId::bytes() const { return BigEndian(high) + BigEndian(low); }

std::string BlobId::hex() const { return Hex(bytes()); }

std::string BigEndian(uint64_t value) {
  std::string bytes(8, '\0');
  for (size_t i = 8; i-- > 0; value >>= 8) bytes[i] = static_cast<char>(value & 0xff);
  return bytes;
}

uint64_t FromBigEndian(std::string_view bytes) {
  uint64_t value = 0;
  for (const char c : bytes.substr(0, 8)) value = value << 8 | static_cast<unsigned char>(c);
  return value;
}

}  // namespace pcache
