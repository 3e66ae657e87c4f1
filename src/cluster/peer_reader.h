#pragma once

#include <memory>

#include "cluster/view.h"
#include "proto/worker.pb.h"

namespace pcache::cluster {

// Reads blobs from other nodes' workers, for workers and for clients that have none. Thread-safe.
class PeerReader {
 public:
  virtual ~PeerReader() = default;

  // Fills `out` as ReadBlobRequest says, and never asks `self`. A blob with a key is read from each
  // stripe's owner or replicas, passing over dead workers and hedging slow ones. One without is
  // looked for on its head and likely holders, then on every worker: kNotCached means that all
  // have answered, and kUnreachable that some could not.
  [[nodiscard]] virtual Result<pb::ReadBlobReply> Read(const pb::ReadBlobRequest& request,
                                                       ByteBuffer out) = 0;
};

// `self` is 0 for a client. `view` must outlive the result.
[[nodiscard]] std::unique_ptr<PeerReader> NewPeerReader(View& view, WorkerId self);

}  // namespace pcache::cluster
