#pragma once

#include <memory>
#include <span>
#include <vector>

#include "client/datasets/objects.h"
#include "client/file.h"
#include "proto/worker.pb.h"

namespace pcache::client {

// A worker keeps smaller blobs together in one file, which it cannot lend.
inline constexpr uint64_t kMinLentBytes = kMiB;

// Up to dataset::kPieceBytes of a file, which have one hash, and where they are to go.
struct Piece {
  dataset::FileIndex file = 0;
  dataset::ObjectIndex object = 0;
  uint64_t offset = 0;  // In the object.
  uint64_t hash = 0;
  ByteBuffer out;

  [[nodiscard]] bool IsSound() const { return dataset::HashOfPiece(out) == hash; }
};

struct ObjectRange {
  dataset::ObjectIndex object = 0;
  ByteRange range{.length = UINT64_MAX};  // May reach past its end.
};

// What a version asks of the workers, in terms of its objects. Nothing here is checked against the
// manifest. Thread-safe.
class Supply {
 public:
  // The references must outlive it.
  Supply(Objects& objects, rpc::Channel& workers) : objects_(objects), workers_(workers) {}

  [[nodiscard]] Status Read(dataset::ObjectIndex object, uint64_t offset, ByteBuffer out);
  // In as few requests as frames allow, each like `terms`. With UPSTREAM they go past this node's
  // worker.
  [[nodiscard]] Status ReadPieces(std::span<const Piece> pieces, const pb::ReadBlobsRequest& terms);

  // Only a hint: if it fails, the read says why. `window` is as in FetchBlobsRequest.
  void ReadAhead(std::span<const ObjectRange> ranges, pb::Reach reach, uint64_t window = 0);
  // Both return once it is cached: on its owners, and on this node.
  [[nodiscard]] Status Warm(std::span<const ObjectRange> ranges, uint32_t replicas);
  [[nodiscard]] Status WarmHere(std::span<const ObjectRange> ranges);

  // How much of each range is cached anywhere.
  [[nodiscard]] Result<std::vector<Residency>> Measure(std::span<const ObjectRange> ranges);
  // Whether this node has all of each. Fails with kUnreachable if it has no worker that answers.
  [[nodiscard]] Result<std::vector<bool>> AreHere(std::span<const ObjectRange> ranges);
  [[nodiscard]] Result<std::unique_ptr<Descriptor>> Borrow(dataset::ObjectIndex object, Lend lend);

  // Returns the bytes freed.
  [[nodiscard]] Result<uint64_t> Evict(dataset::ObjectIndex object);
  // An object has one pin, however many versions share it.
  [[nodiscard]] Status SetPinned(dataset::ObjectIndex object, bool pinned, uint32_t replicas);

  [[nodiscard]] rpc::Channel& workers() const { return workers_; }
  // Fails with kUnreachable if this node has no worker that answers.
  [[nodiscard]] Result<rpc::Channel*> Home() const;

 private:
  // Returns how many of the leading pieces one request has filled.
  [[nodiscard]] Result<size_t> ReadSome(std::span<const Piece> pieces,
                                        pb::ReadBlobsRequest request);
  [[nodiscard]] Status Fetch(rpc::Channel& worker, const pb::FetchBlobsRequest& terms,
                             std::span<const ObjectRange> ranges);
  [[nodiscard]] Result<std::vector<Residency>> Stat(rpc::Channel& worker,
                                                    std::span<const ObjectRange> ranges);

  Objects& objects_;
  rpc::Channel& workers_;
};

}  // namespace pcache::client
