#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "dataset/manifest.h"

// Hashing files piece by piece, and checking them.
namespace pcache::dataset {

[[nodiscard]] constexpr uint64_t PieceCount(uint64_t file_size) {
  return RoundUp(file_size, kPieceBytes) / kPieceBytes;
}

// The whole pieces that hold `range`, which lies inside the file.
[[nodiscard]] ByteRange WholePieces(ByteRange range, uint64_t file_size);

// `bytes` are whole pieces of a file, from `offset` in it, and `location` is what Locate gave for
// it. Fails with kCorrupt, naming the file, unless they are what the manifest says.
[[nodiscard]] Status CheckPieces(const Manifest& manifest, FileIndex file, const Location& location,
                                 uint64_t offset, ByteView bytes);

// Hashes a file that arrives in parts of any size.
class PieceHasher {
 public:
  void Add(ByteView bytes);
  // A hash for each piece, and so none for an empty file. The hasher is then as new.
  [[nodiscard]] std::vector<uint64_t> Finish();

 private:
  std::vector<uint64_t> pieces_;
  std::vector<std::byte> partial_;
};

}  // namespace pcache::dataset
