#pragma once

#if defined(__x86_64__)

#include <immintrin.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace pcache::dataset::xxh3 {

// Copies with stores that bypass the processor's caches, and hashes the very values that it stored.
// It is static and uses no template, so the linker cannot give one vector unit another's code.
[[maybe_unused]] __attribute__((target("avx2"))) static uint64_t StreamAndHash(
    const std::byte* from, std::byte* to, size_t size) {
  constexpr size_t kLineBytes = 64;
  constexpr size_t kStepBytes = 4096;
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_64bits_reset(&state);
  const auto copy_plainly = [&](size_t count) {
    std::memcpy(to, from, count);
    XXH3_64bits_update(&state, to, count);
    from += count, to += count, size -= count;
  };

  const size_t unaligned = -reinterpret_cast<uintptr_t>(to) % kLineBytes;
  copy_plainly(unaligned < size ? unaligned : size);
  for (; size >= kStepBytes; from += kStepBytes, to += kStepBytes, size -= kStepBytes) {
    __m256i step[kStepBytes / sizeof(__m256i)];
    for (size_t at = 0; at < kStepBytes; at += sizeof(__m256i)) {
      if (at % kLineBytes == 0) __builtin_prefetch(from + at + kStepBytes);
      const __m256i value = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at));
      step[at / sizeof(__m256i)] = value;
      _mm256_stream_si256(reinterpret_cast<__m256i*>(to + at), value);
    }
    XXH3_64bits_update(&state, step, kStepBytes);
  }
  copy_plainly(size);
  _mm_sfence();
  return XXH3_64bits_digest(&state);
}

}  // namespace pcache::dataset::xxh3

#endif
