#pragma once

#include "base/periodic.h"
#include "cluster/view.h"
#include "proto/worker.pb.h"

namespace pcache::worker {

// Again and again, asks the masters which of this worker's dirty blobs and pieces are still needed,
// and releases the rest. Thread-safe.
class Releaser {
 public:
  // `local` is the plain worker. Both must outlive the releaser.
  Releaser(cluster::View& view, rpc::Channel& local)
      : view_(view), local_(local), passes_("pcache-release", [this] { return Step(); }) {}

  // Does it now, for one link.
  [[nodiscard]] Status ReleaseLink(uint32_t link_number);

 private:
  Duration Step();
  Status ReleaseAll();
  Result<std::vector<BlobId>> List(BlobId after, uint32_t limit);
  Status Judge(LinkId link, std::span<const BlobId> ids);

  cluster::View& view_;
  rpc::Channel& local_;
  Periodic passes_;
};

}  // namespace pcache::worker
