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
  // have answered, kUnreachable that some could not, and kCorrupt that every copy is damaged. It
  // does not wait for a worker to come back.
  //
  // With a key, a worker asks only those that rank before it, and kUnreachable means that none of
  // them answered. It sets `reach` to UPSTREAM if it reads on another's behalf, or to NOWHERE to
  // get only what the stripe's likely holders have cached.
  [[nodiscard]] virtual Result<pb::ReadBlobReply> Read(const pb::ReadBlobRequest& request,
                                                       ByteBuffer out) = 0;

  // How many reads another worker has answered because the first was slow.
  [[nodiscard]] virtual uint64_t hedged_reads() const { return 0; }
};

// `self` is 0 for a client. `view` must outlive the result.
[[nodiscard]] std::unique_ptr<PeerReader> NewPeerReader(View& view, WorkerId self);

}  // namespace pcache::cluster
