#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/ids.h"
#include "rpc/rdma/choice.h"
#include "store/etcd/etcd_store.h"

namespace pcache::cli {

struct ServerPlan {
  bool master = true;
  bool worker = true;
  // Exists, and is this process's alone. It keeps the server's identity and its embedded store.
  std::string state;
  std::string secret;
  std::vector<std::string> listen;
  std::vector<std::string> advertise;  // By default the listening addresses, wildcards spelt out.
  std::string http;                    // Empty for none.
  bool tls = false;
  rpc::FabricChoice rdma;
  uint64_t memory_bytes = kGiB;

  // For a master. Without a URL the store is embedded. The rest also serves links' own stores.
  store::EtcdOptions etcd;
  Duration lease_ttl = 15s;

  // For a worker. One beside a master needs no `cluster`.
  std::vector<std::string> cluster;
  std::string rack;
  std::vector<std::string> cache_directories;
  uint64_t cache_bytes = 0;
  bool verify_always = false;
};

// The process behind `pcache serve`: a cluster's master, one of its workers, or both. Destruction
// is a graceful stop: the worker leaves, and the master hands over.
class Server {
 public:
  virtual ~Server() = default;

  [[nodiscard]] virtual std::string cluster_name() const = 0;
  [[nodiscard]] virtual std::vector<std::string> addresses() const = 0;  // As advertised.
  [[nodiscard]] virtual std::string http_url() const = 0;                // Empty for none.
  [[nodiscard]] virtual WorkerId id() const = 0;
  [[nodiscard]] virtual bool told_to_stop() const = 0;
  // Returns once another master leads, and this one then never does again. If no other is up, it
  // changes nothing.
  [[nodiscard]] virtual Status Resign() = 0;
};

// Returns once it serves. A worker waits for a master, for as long as CancelScope lets it.
[[nodiscard]] Result<std::unique_ptr<Server>> StartServer(const ServerPlan& plan);

// The worker that a state directory belongs to; kNotFound if none has run there.
[[nodiscard]] Result<WorkerId> WorkerOfState(const std::string& state);

}  // namespace pcache::cli
