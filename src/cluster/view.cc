#include "cluster/view.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/cancel.h"
#include "base/periodic.h"
#include "base/thread_pool.h"
#include "base/trace.h"
#include "cluster/masters.h"
#include "rpc/cluster_methods.h"
#include "rpc/rdma/fabric.h"

namespace pcache::cluster {
namespace {

constexpr Duration kFirstAnswerPatience = 5s;
constexpr Duration kSuspectProbeInterval = 500ms;
constexpr size_t kSuspectProbeThreads = 8;

class WorkerChannel final : public rpc::Channel {
 public:
  WorkerChannel(WorkerId id, bool brokered) : id_(id), brokered_(brokered) {}

  Status Invoke(uint32_t method, const rpc::Message& request, rpc::Message& reply,
                rpc::Payload& payload) override {
    std::shared_ptr<rpc::Channel> channel;
    {
      const std::scoped_lock lock(mutex_);
      channel = channel_;
    }
    if (!channel) return Fail(Code::kUnreachable, "worker {} has left", FormatWorkerId(id_));
    const InHop hop(home ? Hop::kWorker : Hop::kPeer);
    Status called = channel->Invoke(method, request, reply, payload);
    if (called || Is(called, Code::kUnreachable)) suspect = !called;
    return called;
  }

  // Connections are kept unless the worker has moved or restarted.
  void Follow(const pb::Worker* worker, const std::string& machine, const rpc::DialOptions& dial) {
    std::vector<std::string> addresses;
    if (worker != nullptr) {
      if (brokered_) {
        addresses.push_back(dial.broker);
      } else if (!machine.empty() && worker->machine() == machine && !worker->socket().empty()) {
        addresses.push_back(worker->socket());
      }
      addresses.insert(addresses.end(), worker->addresses().begin(), worker->addresses().end());
    }
    const uint64_t run = worker != nullptr ? worker->run() : 0;
    const std::scoped_lock lock(mutex_);
    if (addresses == addresses_ && run == run_) return;
    addresses_ = addresses;
    run_ = run;
    channel_ = addresses.empty() ? nullptr : rpc::Dial(std::move(addresses), dial);
    suspect = false;
  }

  std::atomic<bool> home = false;
  std::atomic<bool> suspect = false;
  std::atomic<bool> being_probed = false;

 private:
  const WorkerId id_;
  const bool brokered_;
  std::mutex mutex_;  // Guards the three below.
  std::vector<std::string> addresses_;
  uint64_t run_ = 0;
  std::shared_ptr<rpc::Channel> channel_;
};

class PolledView final : public View {
 public:
  PolledView(const ViewOptions& options, pb::ClusterMap first)
      : dial_(options.dial), brokered_(options.brokered), masters_(options) {
    Adopt(std::move(first));
    poller_.emplace("cluster-map", [this, interval = options.poll_interval] {
      std::ignore = Refresh();  // The last map serves until a master answers again.
      return interval;
    });
    prober_.emplace("suspects", [this] {
      ProbeSuspects();
      return kSuspectProbeInterval;
    });
  }

  rpc::Channel& master() override { return masters_; }

  [[nodiscard]] std::shared_ptr<const Map> map() const override {
    const std::scoped_lock lock(mutex_);
    return map_;
  }

  Result<std::shared_ptr<const Map>> Refresh() override {
    pb::GetMapRequest request;
    request.set_known_version(map()->message().version());
    pb::ClusterMap message = PCACHE_TRY(masters_.Call(rpc::kGetMap, request));
    if (message.version() != request.known_version()) Adopt(std::move(message));
    return map();
  }

  void NoteHome(WorkerId id) override { worker(id).home = true; }

  WorkerChannel& worker(WorkerId id) override {
    const std::scoped_lock lock(mutex_);
    const auto [found, added] = workers_.try_emplace(id, id, id == brokered_);
    if (added) found->second.Follow(map_->FindWorker(id), machine_, dial_);
    return found->second;
  }

  [[nodiscard]] bool IsSuspect(WorkerId id) const override {
    const std::scoped_lock lock(mutex_);
    const auto found = workers_.find(id);
    return found != workers_.end() && found->second.suspect;
  }

  [[nodiscard]] pb::TransportStatus transport() const override {
    return dial_.fabric ? dial_.fabric->Report() : pb::TransportStatus();
  }

 private:
  void Adopt(pb::ClusterMap message) {
    auto fresh = std::make_shared<const Map>(std::move(message));
    const std::scoped_lock lock(mutex_);
    if (map_ && fresh->message().version() <= map_->message().version()) return;
    map_ = std::move(fresh);
    masters_.Follow(map_->message());
    for (auto& [id, channel] : workers_) channel.Follow(map_->FindWorker(id), machine_, dial_);
  }

  void ProbeSuspects() {
    masters_.ProbeSuspects(probes_);
    const std::scoped_lock lock(mutex_);
    for (auto& [id, channel] : workers_) {
      const pb::Worker* known = map_->FindWorker(id);
      if (!channel.suspect || known == nullptr || !known->up()) continue;
      if (channel.being_probed.exchange(true)) continue;
      const bool queued = probes_.TrySubmit([&probed = channel] {
        std::ignore = probed.Call(rpc::kPing, {});
        probed.being_probed = false;
      });
      if (!queued) channel.being_probed = false;
    }
  }

  const rpc::DialOptions dial_;
  const WorkerId brokered_;
  const std::string machine_ = ThisMachine();
  Masters masters_;

  mutable std::mutex mutex_;  // Guards the two below; taken before a channel's own.
  std::shared_ptr<const Map> map_;
  std::map<WorkerId, WorkerChannel> workers_;  // Never erased: callers keep references.

  ThreadPool probes_{"probe", kSuspectProbeThreads, 4096};
  std::optional<Periodic> poller_;
  std::optional<Periodic> prober_;
};

}  // namespace

Result<std::unique_ptr<View>> Connect(const ViewOptions& options) {
  if (options.masters.empty() && options.own_master.channel == nullptr) {
    return Fail(Code::kInvalid, "no address of a master was given");
  }
  ViewOptions impatient = options;
  impatient.patience = std::min(options.patience, kFirstAnswerPatience);
  pb::ClusterMap first = PCACHE_TRY(Masters(impatient).Call(rpc::kGetMap, {}));
  // From now on, an address that another cluster has taken over is refused.
  ViewOptions pinned = options;
  pinned.dial.cluster = first.name();
  return std::make_unique<PolledView>(pinned, std::move(first));
}

}  // namespace pcache::cluster
