#define XXH_INLINE_ALL
#include <xxhash.h>

#include "dataset/xxh3/variants.h"

namespace pcache::dataset::xxh3 {

uint64_t Baseline(const void* bytes, size_t size) { return XXH3_64bits(bytes, size); }

}  // namespace pcache::dataset::xxh3
