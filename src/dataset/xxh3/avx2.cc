#define XXH_INLINE_ALL
#include <xxhash.h>

#include "dataset/xxh3/streaming_copy.h"
#include "dataset/xxh3/variants.h"

namespace pcache::dataset::xxh3 {

uint64_t Avx2(const void* bytes, size_t size) { return XXH3_64bits(bytes, size); }

#if defined(__x86_64__)
uint64_t StreamAvx2(const std::byte* from, std::byte* to, size_t size) {
  return StreamAndHash(from, to, size);
}
#endif

}  // namespace pcache::dataset::xxh3
