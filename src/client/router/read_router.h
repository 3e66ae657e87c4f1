#pragma once

#include "client/router/batch_router.h"
#include "client/router/read_buffer.h"
#include "client/router/residency_router.h"
#include "client/router/write_router.h"
#include "cluster/fan_out.h"

namespace pcache::client {

// The router's read side. It goes through this node's worker while that answers, and otherwise
// straight to those that have the bytes. Thread-safe.
class ReadRouter {
 public:
  // Registers kReadBlob, kReadBlobs, kFetchBlobs, kBorrowBlob and kReturnBlob. `patience` is how
  // long a read waits for workers that do not answer. The references must outlive it.
  ReadRouter(cluster::View& view, WorkerId home, uint64_t memory_bytes, WriteRouter& writes,
             ResidencyRouter& residency, rpc::Dispatcher& dispatcher, Duration patience = 30s);

  // Null if this node has no worker that answers.
  [[nodiscard]] rpc::Channel* home() const;

 private:
  Result<pb::ReadBlobReply> Read(const pb::ReadBlobRequest& request, rpc::Payload& payload);
  Result<pb::ReadBlobReply> ReadBatch(const pb::ReadBlobsRequest& request, rpc::Payload& payload);
  Result<pb::FetchBlobsReply> Fetch(const pb::FetchBlobsRequest& request);
  Result<pb::Loan> Borrow(const pb::BorrowBlobRequest& request, rpc::Payload& payload);
  Result<pb::Empty> Return(const pb::Loan& loan);

  [[nodiscard]] bool HomeAnswers() const;
  // Repeats `read` while its trouble may pass.
  Result<pb::ReadBlobReply> Persevere(const std::function<Result<pb::ReadBlobReply>()>& read) const;
  Result<pb::ReadBlobReply> ReadOnce(const pb::ReadBlobRequest& request, rpc::Payload& payload);
  // Returns how many leading ranges were taken.
  Result<uint32_t> HintOwners(const pb::FetchBlobsRequest& request);

  cluster::View& view_;
  const WorkerId home_;
  WriteRouter& writes_;
  ResidencyRouter& residency_;
  const Duration patience_;
  const std::unique_ptr<cluster::PeerReader> peers_;
  ReadBuffer buffer_;
  BatchRouter batches_;
  cluster::FanOut fan_out_;
  ThreadPool hinter_;
};

}  // namespace pcache::client
