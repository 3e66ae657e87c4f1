#pragma once

#include <memory>

#include "cluster/peer_reader.h"
#include "worker/cluster/member.h"

namespace pcache::worker {

// A member's care of dirty data: it takes appends and passes them down chains, holds stripes when
// asked, and releases them once no file needs them. Stops when destroyed.
class Holding {
 public:
  virtual ~Holding() = default;
};

// Registers kAppendBlob, kFlushBlobs, kSealBlobs, kListDirty, kReleaseBlobs and the members'
// methods of rpc/holding_methods.h. `local` is the plain worker. The references must outlive the
// result.
[[nodiscard]] std::unique_ptr<Holding> StartHolding(const Membership& membership,
                                                    cluster::View& view, rpc::Channel& local,
                                                    cluster::PeerReader& peers,
                                                    rpc::Dispatcher& dispatcher);

}  // namespace pcache::worker
