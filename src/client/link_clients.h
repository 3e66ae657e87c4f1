#pragma once

#include <list>
#include <map>
#include <mutex>

#include "base/periodic.h"
#include "client/namespace.h"
#include "client/skeleton.h"
#include "cluster/link_channel.h"

namespace pcache::client {

// A client for each of a cluster's links that has been used, and their changes as one feed.
// Thread-safe.
class LinkClients {
 public:
  // `view` and `workers` must outlive it.
  LinkClients(cluster::View& view, rpc::Channel& workers, const Options& options);

  // Connects if need be. Good for as long as this object, even once the link is removed.
  [[nodiscard]] Result<LinkClient*> Get(LinkId link);
  [[nodiscard]] std::vector<LinkClient*> Connected();

  [[nodiscard]] std::shared_ptr<const Skeleton> skeleton();
  // One that has every link that was added before the call.
  [[nodiscard]] Result<std::shared_ptr<const Skeleton>> FreshSkeleton();

  [[nodiscard]] Client::Subscription Subscribe(std::function<void(const Change&)> listener);

 private:
  struct Attached {
    Attached(rpc::Channel& masters, LinkId link) : master(masters, link) {}

    cluster::LinkChannel master;
    std::mutex connecting;
    std::unique_ptr<LinkClient> owned;  // Guarded by `connecting`.
    Client::Subscription subscription;
    std::atomic<LinkClient*> client = nullptr;
  };

  void Announce(const Change& change);
  void NoticeNewLinks();

  cluster::View& view_;
  rpc::Channel& workers_;
  const Options options_;  // Its memory is for all the links.

  std::mutex listeners_mutex_;
  std::list<std::function<void(const Change&)>> listeners_;

  std::mutex mutex_;  // Guards the two below.
  std::map<LinkId, Attached> attached_;
  std::shared_ptr<const Skeleton> skeleton_;

  std::vector<LinkId> announced_;  // The watcher's own.
  Periodic watcher_;
};

}  // namespace pcache::client
