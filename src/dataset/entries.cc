#include "dataset/entries.h"

#include <cstring>

#include "dataset/xxh3/variants.h"

namespace pcache::dataset {

uint64_t HashOfPiece(ByteView piece) {
#if defined(__x86_64__)
  // Until the runtime's constructor has asked the processor, both say no.
  if (__builtin_cpu_supports("avx512f")) return xxh3::Avx512(piece.data(), piece.size());
  if (__builtin_cpu_supports("avx2")) return xxh3::Avx2(piece.data(), piece.size());
#endif
  return xxh3::Baseline(piece.data(), piece.size());
}

uint64_t CopyPiece(ByteView piece, std::byte* out) {
  std::memcpy(out, piece.data(), piece.size());
  return HashOfPiece({out, piece.size()});
}

uint64_t StreamPiece(ByteView piece, std::byte* out) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return xxh3::StreamAvx512(piece.data(), out, piece.size());
  if (__builtin_cpu_supports("avx2")) return xxh3::StreamAvx2(piece.data(), out, piece.size());
#endif
  return CopyPiece(piece, out);
}

uint64_t HashOfFile(std::span<const uint64_t> pieces) {
  return pieces.size() == 1 ? pieces.front() : HashOfPiece(std::as_bytes(pieces));
}

}  // namespace pcache::dataset
