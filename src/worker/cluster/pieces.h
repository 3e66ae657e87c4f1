#pragma once

#include "cluster/view.h"
#include "worker/local.h"

namespace pcache::worker {

// Treats a written blob and the pieces of it that this worker has (base/written_blob.h) as one.
//
// As a channel it is the plain worker, except that evicting or pinning a blob, or releasing it as
// dead, covers its pieces, and that what becomes clean is a spare copy unless this worker owns it.
// Thread-safe.
class Pieces final : public rpc::Channel {
 public:
  // `calls` leads to `local`. The references must outlive it.
  Pieces(cluster::View& view, WorkerId self, Local& local, rpc::Channel& calls)
      : view_(view), self_(self), local_(local), calls_(calls) {}

  Status Invoke(uint32_t method, const rpc::Message& request, rpc::Message& reply,
                rpc::Payload& payload) override;

  // Takes each stripe from the blob or from its piece, and fetches nothing.
  [[nodiscard]] Status Read(BlobId id, uint64_t offset, ByteBuffer out, Use use);
  // As Reader::FindExcerpt, from the blob or from one piece.
  [[nodiscard]] std::optional<rpc::Excerpt> FindExcerpt(BlobId id, ByteRange range, Use use);
  [[nodiscard]] Result<pb::StatBlobsReply::State> Stat(BlobId id, ByteRange range);

  // Whether one piece has all of `range`.
  [[nodiscard]] bool Covers(BlobId id, ByteRange range);
  // Treats that piece as if it had just been warmed.
  void Refresh(BlobId id, ByteRange range);

 private:
  using Ids = google::protobuf::RepeatedPtrField<std::string>;

  // Returns those that it added.
  std::vector<BlobId> AddPieces(Ids& ids);
  void SetTenure(BlobId id, ByteRange range, Tenure tenure);
  void YieldToOwners(BlobId written);

  cluster::View& view_;
  const WorkerId self_;
  Local& local_;
  rpc::Channel& calls_;
};

}  // namespace pcache::worker
