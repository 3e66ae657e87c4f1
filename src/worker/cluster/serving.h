#pragma once

#include "base/periodic.h"
#include "worker/batch_reader.h"
#include "worker/cluster/demand.h"
#include "worker/cluster/key_check.h"
#include "worker/cluster/member.h"
#include "worker/cluster/peer_supplier.h"
#include "worker/cluster/pieces.h"

namespace pcache::worker {

// A member's read side: the methods that read, lend and describe its cache, for its own node and
// for others. Thread-safe.
class Serving {
 public:
  // The references must outlive it.
  struct Parts {
    cluster::View& view;
    cluster::PeerReader& peers;
    PeerSupplier& supplier;
    Local& local;
    Pieces& pieces;
  };

  Serving(const Options& options, const Membership& membership, Parts parts);

  void Register(rpc::Dispatcher& dispatcher);

 private:
  Result<pb::ReadBlobReply> Read(const pb::ReadBlobRequest& request, rpc::Payload& payload);
  Result<pb::ReadBlobReply> ReadBatch(const pb::ReadBlobsRequest& request, rpc::Payload& payload);
  Result<pb::FetchBlobsReply> Fetch(const pb::FetchBlobsRequest& request, rpc::Payload& payload);
  Result<pb::StatBlobsReply> Stat(const pb::StatBlobsRequest& request, rpc::Payload& payload);
  Result<pb::Loan> Borrow(const pb::BorrowBlobRequest& request, rpc::Payload& payload);
  Result<pb::Empty> Return(const pb::Loan& loan, rpc::Payload& payload);
  Result<pb::Empty> PinSet(const pb::PinSetRequest& set, rpc::Payload& payload);
  Result<pb::WorkerStatus> Describe(const pb::Empty& request, rpc::Payload& payload);

  // False if the bytes have to be read instead.
  bool AnswerWithExcerpt(BlobId id, const pb::ReadBlobRequest& request, rpc::Payload& payload);
  // These return whether anything was missing here.
  Result<bool> ReadObject(BlobId id, const pb::ReadBlobRequest& request, ByteBuffer out);
  Result<bool> ReadForOthers(BlobId id, const pb::ReadBlobRequest& request, ByteBuffer out);
  Result<bool> ReadWritten(BlobId id, const pb::ReadBlobRequest& request, ByteBuffer out);

  const Membership membership_;
  const Parts parts_;
  const KeyCheck keys_;
  const uint64_t max_waiting_bytes_;
  Demand demand_;
  std::atomic<uint64_t> waiting_bytes_ = 0;  // The room of other nodes' reads that have missed.
  std::atomic<uint64_t> served_bytes_ = 0;
  BatchReader batches_;
  Periodic shedder_;
};

}  // namespace pcache::worker
