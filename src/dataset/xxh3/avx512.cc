// g++ 12 warns about its own AVX-512 header.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "dataset/xxh3/streaming_copy.h"
#include "dataset/xxh3/variants.h"

namespace pcache::dataset::xxh3 {

uint64_t Avx512(const void* bytes, size_t size) { return XXH3_64bits(bytes, size); }

#if defined(__x86_64__)
uint64_t StreamAvx512(const std::byte* from, std::byte* to, size_t size) {
  return StreamAndHash(from, to, size);
}
#endif

}  // namespace pcache::dataset::xxh3
