// Assembles a member around the one-node worker.

#include "worker/cluster/member.h"

#include <algorithm>

#include "rpc/care_methods.h"
#include "rpc/cluster_methods.h"
#include "rpc/tracer.h"
#include "worker/cluster/holding.h"
#include "worker/cluster/serving.h"
#include "worker/cluster/value_serving.h"

namespace pcache::worker {
namespace {

// A few of them, so that a large cluster's doctor makes no storm. Each is some other's next.
Result<pb::Probes> ProbePeers(cluster::View& view, WorkerId self) {
  static constexpr size_t kProbedPeers = 4;
  const auto map = view.map();
  std::vector<WorkerId> peers;
  for (const pb::Worker& worker : map->message().workers()) {
    if (worker.up() && worker.id() != self) peers.push_back(worker.id());
  }
  std::ranges::sort(peers, {}, [self](WorkerId id) { return id - self; });
  peers.resize(std::min(peers.size(), kProbedPeers));
  pb::Probes all;
  for (const WorkerId peer : peers) {
    *all.add_probes() = rpc::ProbeHop(Hop::kPeer, cluster::FormatWorkerId(peer), [&]() -> Status {
      PCACHE_TRY(view.worker(peer).Call(rpc::kPing, {}));
      return {};
    });
  }
  return all;
}

class ClusterMember final : public Worker {
 public:
  [[nodiscard]] Status Open(const Options& options, const Membership& membership,
                            cluster::View& view, origin::Resolver origins,
                            rpc::Dispatcher& dispatcher) {
    peers_ = cluster::NewPeerReader(view, membership.id);
    const auto supplier =
        std::make_shared<PeerSupplier>(std::move(origins), view, membership.id, *peers_, plain_);
    local_ = PCACHE_TRY(StartLocal(options, supplier, plain_));
    pieces_.emplace(view, membership.id, *local_, plain_);
    serving_.emplace(options, membership,
                     Serving::Parts{view, *peers_, *supplier, *local_, *pieces_});
    serving_->Register(dispatcher);
    values_.emplace(options, membership, view, local_->values(), dispatcher);
    holding_ = StartHolding(membership, view, *pieces_, *peers_, dispatcher);
    dispatcher.Add(rpc::kProbeDisks.id, *plain_.Find(rpc::kProbeDisks.id));
    dispatcher.Handle(rpc::kProbePeers, [&view, self = membership.id](const pb::Empty&) {
      return ProbePeers(view, self);
    });
    return {};
  }

 private:
  // Each uses those above it.
  std::unique_ptr<cluster::PeerReader> peers_;
  rpc::Dispatcher plain_;
  std::unique_ptr<Local> local_;
  std::optional<Pieces> pieces_;
  std::optional<Serving> serving_;
  std::optional<ValueServing> values_;
  std::unique_ptr<Holding> holding_;
};

}  // namespace

Result<std::unique_ptr<Worker>> StartMember(const Options& options, const Membership& membership,
                                            cluster::View& view, origin::Resolver origins,
                                            rpc::Dispatcher& dispatcher) {
  auto member = std::make_unique<ClusterMember>();
  PCACHE_TRY(member->Open(options, membership, view, std::move(origins), dispatcher));
  return member;
}

}  // namespace pcache::worker
