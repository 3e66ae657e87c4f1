#pragma once

#include <optional>

#include "cluster/peer_reader.h"
#include "proto/holding.pb.h"

namespace pcache::worker {

// Makes this worker a holder of dirty stripes. The head has them in the whole blob; any worker may
// have them as pieces, which grow by appends and by copying from peers. Thread-safe.
class StripeKeeper {
 public:
  // `local` is the plain worker. Both must outlive the keeper.
  StripeKeeper(rpc::Channel& local, cluster::PeerReader& peers) : local_(local), peers_(peers) {}

  // A piece that is short, sealed or clean is first made ready to go on at `offset`. That fails
  // with kNotCached if its earlier bytes are not to be had.
  [[nodiscard]] Status Append(const pb::AppendBlobRequest& request, ByteView bytes);

  // As HoldRequest says, whose stripes must be valid.
  [[nodiscard]] pb::HoldReply Hold(const pb::HoldRequest& request, bool may_copy);

 private:
  // Returns the blob in which the stripe is.
  Result<BlobId> Obtain(const pb::HoldRequest::Stripe& stripe, bool may_copy);
  Status Extend(BlobId piece, uint64_t length);
  Status Replace(BlobId piece, uint64_t length);
  Status Reopen(BlobId piece, bool drop_damaged);
  Status Fetch(BlobId piece, uint64_t offset, ByteBuffer out);
  Status Store(BlobId piece, uint64_t offset, ByteView bytes);
  Status Flush(std::span<const BlobId> ids, bool durable);
  Result<std::optional<pb::ListDirtyReply::Item>> FindDirty(BlobId id);

  rpc::Channel& local_;
  cluster::PeerReader& peers_;
};

}  // namespace pcache::worker
