#pragma once

#include <cstdint>

#include "base/bytes.h"
#include "base/ids.h"

// The id of a blob that a client writes says who wrote it and where, so that no record has to:
//
//   high  the writer's lease: its link's number (16 bits), then 48 random bits
//   low   a serial number within the lease (36), a tag of the writer's own worker (12), a piece
//   (16)
//
// The writer's own worker, the head, keeps the blob whole, as piece 0. Every other holder keeps
// single stripes, each as a blob of its own: stripe N is piece N + 1.
namespace pcache {

// The unit of placement in a cluster, for found and written blobs alike.
inline constexpr uint64_t kStripeBytes = 8 * kMiB;

inline constexpr int kPieceBits = 16;
inline constexpr int kHeadTagBits = 12;
inline constexpr int kSerialBits = 36;
inline constexpr int kLeaseRandomBits = 48;
inline constexpr uint64_t kPieceMask = (uint64_t{1} << kPieceBits) - 1;
inline constexpr uint64_t kSerialMask = (uint64_t{1} << kSerialBits) - 1;
inline constexpr uint32_t kMaxLinkNumber = 0xffff;
// A longer file goes on in another blob.
inline constexpr uint64_t kMaxWrittenBlobBytes = kPieceMask * kStripeBytes;

constexpr uint32_t StripeOf(uint64_t offset) {
  return static_cast<uint32_t>(offset / kStripeBytes);
}

constexpr LeaseId MakeLease(uint32_t link_number, uint64_t random) {
  return uint64_t{link_number} << kLeaseRandomBits | random >> (64 - kLeaseRandomBits) | 1;
}
constexpr uint32_t LinkNumberOf(LeaseId lease) {
  return static_cast<uint32_t>(lease >> kLeaseRandomBits);
}

// Only a hint: workers may share a tag.
constexpr uint32_t HeadTagOf(WorkerId worker) { return worker & ((1U << kHeadTagBits) - 1); }

constexpr BlobId WrittenBlob(LeaseId lease, uint64_t serial, WorkerId head) {
  return {lease, ((serial & kSerialMask) << kHeadTagBits | HeadTagOf(head)) << kPieceBits};
}

// True of every written blob, and of one found object in 65,536.
constexpr bool MayBeWritten(BlobId blob) { return (blob.low & kPieceMask) == 0; }

constexpr LeaseId WriterOf(BlobId blob) { return blob.high; }
constexpr uint64_t SerialOf(BlobId blob) { return blob.low >> (kHeadTagBits + kPieceBits); }
constexpr uint32_t HeadTagOf(BlobId blob) { return HeadTagOf(WorkerId{blob.low >> kPieceBits}); }

constexpr BlobId PieceOf(BlobId whole, uint32_t stripe) {
  return {whole.high, whole.low | (stripe + 1)};
}
constexpr BlobId WholeOf(BlobId piece) { return {piece.high, piece.low & ~kPieceMask}; }
// Where in the whole blob a piece begins.
constexpr uint64_t OffsetOfPiece(BlobId piece) {
  const uint64_t number = piece.low & kPieceMask;
  return number == 0 ? 0 : (number - 1) * kStripeBytes;
}

}  // namespace pcache
