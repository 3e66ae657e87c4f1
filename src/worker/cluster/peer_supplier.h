#pragma once

#include <atomic>

#include "cluster/peer_reader.h"
#include "worker/supplier.h"

namespace pcache::worker {

// Where a member gets what it lacks, a stripe at a time: from a piece that it holds, from the
// workers that rank before it, from those that may still have a copy, and last from the origin.
class PeerSupplier final : public Supplier {
 public:
  // `local` is the plain worker. The references must outlive it.
  PeerSupplier(origin::Resolver origins, cluster::View& view, WorkerId self,
               cluster::PeerReader& peers, rpc::Channel& local)
      : Supplier(std::move(origins)), view_(view), self_(self), peers_(peers), local_(local) {}

  [[nodiscard]] bool OffersKeyless(BlobId id) const override;
  [[nodiscard]] Route Plan(const Source& source, uint64_t offset) override;
  [[nodiscard]] Status Read(const Source& source, const Route& route, ByteRange range,
                            const Sink& sink) override;

  // Passes a read on to other workers, and keeps nothing.
  [[nodiscard]] Status ReadFromPeers(const pb::ReadBlobRequest& request, ByteBuffer out);

  [[nodiscard]] uint64_t peer_bytes() const { return peer_bytes_; }

 private:
  enum class Stage : uint8_t { kOwnPiece, kUpstream, kCopies, kOrigin };

  // Fails with kNotCached if the next stage should be tried.
  [[nodiscard]] Status Try(Stage stage, const Source& source, pb::ReadBlobRequest& request,
                           ByteBuffer out);

  cluster::View& view_;
  const WorkerId self_;
  cluster::PeerReader& peers_;
  rpc::Channel& local_;
  std::atomic<uint64_t> peer_bytes_ = 0;
};

}  // namespace pcache::worker
