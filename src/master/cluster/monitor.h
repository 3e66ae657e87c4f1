#pragma once

#include <map>
#include <mutex>

#include "base/periodic.h"
#include "base/thread_pool.h"
#include "master/cluster/registry.h"
#include "rpc/network.h"

namespace pcache::master {

// The leader's watch on the other servers. It asks them, rather than have them write heartbeats, so
// the store hears only of changes. Stops when destroyed.
class Monitor {
 public:
  // `registry` must outlive it.
  Monitor(Registry& registry, rpc::DialOptions dial);

 private:
  struct Watched {
    std::vector<std::string> addresses;
    std::shared_ptr<rpc::Channel> channel;
    std::atomic<bool> being_probed = false;
    // The probe's own.
    int failures = 0;
    Instant answered = Now();
  };

  void Round();
  template <typename Server>
  void Probe(const std::string& key, const Server& server,
             std::map<std::string, std::shared_ptr<Watched>>& kept);
  template <typename Server>
  Status Judge(const std::string& key, const Server& server, Watched& watched);

  Registry& registry_;
  const rpc::DialOptions dial_;
  std::map<std::string, std::shared_ptr<Watched>> watched_;  // By record. The rounds' own.
  ThreadPool probes_;
  Periodic rounds_;
};

}  // namespace pcache::master
