#include "dataset/pieces.h"

#include <algorithm>
#include <utility>

namespace pcache::dataset {

ByteRange WholePieces(ByteRange range, uint64_t file_size) {
  if (range.length == 0) return {.offset = RoundDown(range.offset, kPieceBytes)};
  const uint64_t start = RoundDown(range.offset, kPieceBytes);
  return {start, std::min(RoundUp(range.end(), kPieceBytes), file_size) - start};
}

Status CheckPieces(const Manifest& manifest, FileIndex file, const Location& location,
                   uint64_t offset, ByteView bytes) {
  const uint64_t end = offset + bytes.size();
  if (offset % kPieceBytes != 0 || end > location.size ||
      (end % kPieceBytes != 0 && end != location.size)) {
    return Fail(Code::kInvalid, "bytes {} to {} of file {} are not whole pieces", offset, end,
                file);
  }
  for (uint64_t at = offset; at < end; at += kPieceBytes) {
    const uint64_t expected = location.size <= kPieceBytes
                                  ? location.hash
                                  : PCACHE_TRY(manifest.GetPieceHash(file, at / kPieceBytes));
    if (HashOfPiece(bytes.subspan(at - offset, std::min(kPieceBytes, end - at))) != expected) {
      return Fail(Code::kCorrupt, "'{}' is damaged: its bytes from {} do not match their checksum",
                  PCACHE_TRY(manifest.PathOf(file)), at);
    }
  }
  return {};
}

void PieceHasher::Add(ByteView bytes) {
  while (!bytes.empty()) {
    const ByteView part = bytes.first(std::min(bytes.size(), kPieceBytes - partial_.size()));
    bytes = bytes.subspan(part.size());
    if (part.size() == kPieceBytes) {
      pieces_.push_back(HashOfPiece(part));
      continue;
    }
    partial_.insert(partial_.end(), part.begin(), part.end());
    if (partial_.size() == kPieceBytes) {
      pieces_.push_back(HashOfPiece(partial_));
      partial_.clear();
    }
  }
}

std::vector<uint64_t> PieceHasher::Finish() {
  if (!partial_.empty()) pieces_.push_back(HashOfPiece(partial_));
  partial_.clear();
  return std::exchange(pieces_, {});
}

}  // namespace pcache::dataset
