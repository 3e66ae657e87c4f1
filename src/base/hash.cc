#include "base/hash.h"

#include <isa-l/crc.h>
#include <sys/random.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>

#include "base/result.h"

namespace pcache {

uint32_t Crc32c(ByteView bytes, uint32_t crc) {
  crc = ~crc;
  while (!bytes.empty()) {
    const size_t length = std::min<size_t>(bytes.size(), kGiB);
    // ISA-L only reads the buffer, though its signature does not say so.
    auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    crc = crc32_iscsi(data, static_cast<int>(length), crc);
    bytes = bytes.subspan(length);
  }
  return ~crc;
}

uint64_t Hash64(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t Random64() {
  uint64_t value = 0;
  while (getrandom(&value, sizeof(value), 0) != sizeof(value)) PCACHE_CHECK(errno == EINTR);
  return value;
}

}  // namespace pcache
