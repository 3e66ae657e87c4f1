#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "base/cancel.h"
#include "cluster/view.h"
#include "rpc/worker_methods.h"
#include "support/results.h"
#include "support/scratch.h"

namespace pcache::testing {

// The way to a worker in this process, which a test can cut or stall.
class Wire final : public rpc::Channel {
 public:
  Status Invoke(uint32_t method, const rpc::Message& request, rpc::Message& reply,
                rpc::Payload& payload) override {
    ++calls;
    ++running_;
    Status outcome = Pass(method, request, reply, payload);
    --running_;
    return outcome;
  }
  [[nodiscard]] bool idle() const { return running_ == 0; }

  std::atomic<rpc::Channel*> server = nullptr;
  std::atomic<bool> cut = false;
  std::atomic<bool> stalled = false;
  std::atomic<int> calls = 0;

 private:
  Status Pass(uint32_t method, const rpc::Message& request, rpc::Message& reply,
              rpc::Payload& payload) {
    while (stalled) PCACHE_TRY(SleepFor(1ms));
    rpc::Channel* target = server;
    if (target == nullptr || cut) return Fail(Code::kUnreachable, "injected silence");
    return target->Invoke(method, request, reply, payload);
  }

  std::atomic<int> running_ = 0;
};

// By worker id. The first leads to the masters, who never answer.
using Wires = std::array<Wire, 33>;

// A map of the workers 1 to `count`, all up and alike.
inline pb::ClusterMap MapOf(size_t count) {
  pb::ClusterMap map;
  map.set_default_copies(2);
  // Or members would drop what is written, as belonging to a link that has been removed.
  map.add_links()->set_id(1);
  map.mutable_links(0)->set_number(1);
  for (WorkerId id = 1; id <= count; ++id) {
    pb::Worker& worker = *map.add_workers();
    worker.set_id(id);
    worker.set_up(true);
    worker.set_capacity_bytes(kGiB);
  }
  return map;
}

// A view that believes what it is told.
class FakeView final : public cluster::View {
 public:
  explicit FakeView(Wires& wires) : wires_(wires) { Show(MapOf(0)); }

  void Show(pb::ClusterMap map) {
    Announce(std::move(map));
    Must(Refresh());
  }
  // Only Refresh finds it.
  void Announce(pb::ClusterMap map) {
    const std::scoped_lock lock(mutex_);
    map.set_version(++version_);
    newest_ = std::make_shared<const cluster::Map>(std::move(map));
  }
  void Suspect(WorkerId id, bool suspect = true) { suspects_.at(id) = suspect; }

  rpc::Channel& master() override { return wires_[0]; }
  [[nodiscard]] std::shared_ptr<const cluster::Map> map() const override {
    const std::scoped_lock lock(mutex_);
    return map_;
  }
  Result<std::shared_ptr<const cluster::Map>> Refresh() override {
    const std::scoped_lock lock(mutex_);
    return map_ = newest_;
  }
  rpc::Channel& worker(WorkerId id) override { return wires_.at(id); }
  [[nodiscard]] bool IsSuspect(WorkerId id) const override { return suspects_.at(id); }

 private:
  Wires& wires_;
  std::array<std::atomic<bool>, std::tuple_size_v<Wires>> suspects_{};
  mutable std::mutex mutex_;
  uint64_t version_ = 0;
  std::shared_ptr<const cluster::Map> map_;
  std::shared_ptr<const cluster::Map> newest_;
};

}  // namespace pcache::testing
