#pragma once

#include <memory>

#include "cli/daemon/state_directory.h"
#include "client/client.h"
#include "client/legacy.h"
#include "jobs/upkeep.h"
#include "master/master.h"
#include "origin/origin.h"
#include "proto/daemon.pb.h"
#include "rpc/dispatcher.h"
#include "store/store.h"
#include "worker/worker.h"

namespace pcache::cli {

// How --memory is divided. The twentieth that is left over is for jobs, stacks and code.
struct MemoryShares {
  explicit MemoryShares(uint64_t total)
      : worker(total / 20 * 6),
        origin(total / 20 * 4),
        mount(total / 20 * 3),
        client(total / 10),
        master(total / 10),
        store(total / 10) {}

  uint64_t worker;
  uint64_t origin;
  uint64_t mount;
  uint64_t client;
  uint64_t master;
  uint64_t store;
};

// See origin::EffectiveEndpoint.
[[nodiscard]] Result<std::string> EffectiveEndpoint(const pb::Link& link);

// Checks the address but sends nothing.
[[nodiscard]] Result<std::shared_ptr<origin::Origin>> OpenOrigin(const pb::NodeSettings& settings);

// Every role of a one-node PCache, in this process: store, master, worker, a client, and the upkeep
// that persists changes. Destruction stops them in reverse, and syncs the store.
class Node {
 public:
  // The roles meet in `dispatcher`. It, `state` and `legacy`, which may be null, must outlive the
  // node.
  [[nodiscard]] static Result<std::unique_ptr<Node>> Start(StateDirectory& state,
                                                           const pb::NodeSettings& settings,
                                                           std::shared_ptr<origin::Origin> origin,
                                                           rpc::Dispatcher& dispatcher,
                                                           client::Legacy* legacy = nullptr);
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  [[nodiscard]] client::LinkClient& client() const { return *client_; }

  // Saves the settings in the state directory. Call it before anything is written.
  [[nodiscard]] Status RecordStart();
  // Saves whether the cache directories are still needed. Call it once nothing can write.
  [[nodiscard]] Status RecordStop();

 private:
  Node(StateDirectory& state, pb::NodeSettings settings)
      : state_(state), settings_(std::move(settings)) {}

  StateDirectory& state_;
  pb::NodeSettings settings_;
  std::shared_ptr<store::Store> store_;
  std::shared_ptr<void> dumps_;
  std::unique_ptr<master::Master> master_;
  std::unique_ptr<worker::Worker> worker_;
  std::unique_ptr<client::LinkClient> client_;
  std::unique_ptr<jobs::Upkeep> upkeep_;
};

}  // namespace pcache::cli
