#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cluster/map.h"
#include "proto/rpc.pb.h"
#include "rpc/network.h"

namespace pcache::cluster {

// A master in this very process, which is called without a socket.
struct OwnMaster {
  uint64_t id = 0;
  rpc::Channel* channel = nullptr;  // Must outlive the view.
};

struct ViewOptions {
  std::vector<std::string> masters;  // One that answers is enough: it names the others.
  rpc::DialOptions dial;
  // How long a call waits for a master that has a working store.
  Duration patience = 30s;
  Duration poll_interval = 500ms;
  OwnMaster own_master;
  WorkerId brokered = 0;  // The worker that `dial.broker` leads to.
};

// A process's connection to a cluster: a current map, and channels to everyone on it. Thread-safe.
class View {
 public:
  virtual ~View() = default;

  // Goes from master to master until one answers or patience runs out, which is kUnreachable. So it
  // may repeat a call. Set Payload::link, or see cluster/link_channel.h.
  [[nodiscard]] virtual rpc::Channel& master() = 0;

  // The last one heard, which lags by a poll, or for as long as no master answers.
  [[nodiscard]] virtual std::shared_ptr<const Map> map() const = 0;
  // Returns a map that is at least as new as the call.
  [[nodiscard]] virtual Result<std::shared_ptr<const Map>> Refresh() = 0;

  // Follows the worker's changes of address, and is good for as long as the view. Calls to a worker
  // that is not on the map fail with kUnreachable.
  [[nodiscard]] virtual rpc::Channel& worker(WorkerId id) = 0;
  // Traces count the time of any other worker as a peer's.
  virtual void NoteHome(WorkerId /*id*/) {}
  // Whether the worker failed to answer us and has not answered since. It is probed in the
  // background, so try it only when there is nobody else.
  [[nodiscard]] virtual bool IsSuspect(WorkerId id) const = 0;

  [[nodiscard]] virtual pb::TransportStatus transport() const { return {}; }
};

// Fails within seconds if no master answers.
[[nodiscard]] Result<std::unique_ptr<View>> Connect(const ViewOptions& options);

}  // namespace pcache::cluster
