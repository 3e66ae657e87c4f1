#pragma once

#include <cstddef>
#include <cstdint>

// XXH3, compiled once for each vector unit; HashOfPiece chooses. They are compiled in rather than
// taken from libxxhash, since a preloaded library cannot choose which libxxhash its host loads.
namespace pcache::dataset::xxh3 {

[[nodiscard]] uint64_t Baseline(const void* bytes, size_t size);
[[nodiscard]] uint64_t Avx2(const void* bytes, size_t size);
[[nodiscard]] uint64_t Avx512(const void* bytes, size_t size);

// For StreamPiece, on x86-64 alone.
[[nodiscard]] uint64_t StreamAvx2(const std::byte* from, std::byte* to, size_t size);
[[nodiscard]] uint64_t StreamAvx512(const std::byte* from, std::byte* to, size_t size);

}  // namespace pcache::dataset::xxh3
