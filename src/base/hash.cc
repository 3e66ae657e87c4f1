#include "base/hash.h"

#include <isa-l/crc.h>
#include <sys/random.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <utility>

#include "base/result.h"

namespace pcache {
namespace {

// Polynomials over GF(2), modulo CRC32C's, with the highest bit for x^0. ISA-L has no such calls.
constexpr uint32_t kCastagnoli = 0x82f63b78;
constexpr uint32_t kXToTheEighth = 1U << 23;

constexpr uint32_t MultiplyPolynomials(uint32_t left, uint32_t right) {
  uint32_t product = 0;
  for (; left != 0; left <<= 1) {
    product ^= right * (left >> 31);
    right = (right >> 1) ^ (kCastagnoli * (right & 1));
  }
  return product;
}

// What 2^i more bytes multiply a CRC by.
constexpr std::array<uint32_t, 64> kCrcShifts = [] {
  std::array<uint32_t, 64> shifts{};
  uint32_t next = kXToTheEighth;
  for (uint32_t& shift : shifts) shift = std::exchange(next, MultiplyPolynomials(next, next));
  return shifts;
}();

}  // namespace

uint32_t JoinCrc32c(uint32_t first, uint32_t second, uint64_t second_bytes) {
  for (; second_bytes != 0; second_bytes &= second_bytes - 1) {
    first = MultiplyPolynomials(first, kCrcShifts.at(std::countr_zero(second_bytes)));
  }
  return first ^ second;
}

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
