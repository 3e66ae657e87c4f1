#pragma once

#include <cstdint>
#include <string_view>

#include "base/bytes.h"

namespace pcache {

// These results are stored, so the algorithms are part of the formats.

// CRC32C. Pass an earlier result as `crc` to extend it over more bytes.
[[nodiscard]] uint32_t Crc32c(ByteView bytes, uint32_t crc = 0);

// The CRC32C of two runs of bytes together, from that of each.
[[nodiscard]] uint32_t JoinCrc32c(uint32_t first, uint32_t second, uint64_t second_bytes);

// XXH3, 64 bits.
[[nodiscard]] uint64_t Hash64(std::string_view bytes, uint64_t seed = 0);

// From the kernel's generator, so that forked processes never repeat each other.
[[nodiscard]] uint64_t Random64();

}  // namespace pcache
