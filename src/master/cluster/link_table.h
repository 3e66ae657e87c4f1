#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "master/cluster/cluster_master.h"
#include "master/cluster/registry.h"
#include "master/master.h"

namespace pcache::master {

// One link's master, for one version of its settings.
struct ServedLink {
  pb::Link link;
  std::shared_ptr<origin::Origin> origin;
  std::unique_ptr<store::Store> store;
  rpc::Dispatcher dispatcher;
  std::unique_ptr<Master> master;
};

// Runs a master for each of the cluster's links, on that link's part of a store. Thread-safe.
class LinkTable {
 public:
  // `leading` says whether this process does the links' chores. All must outlive the table.
  LinkTable(const ClusterOptions& options, std::shared_ptr<store::Store> store, Registry& registry,
            const std::atomic<bool>& leading);

  // Fails with kStale if the link has been removed.
  [[nodiscard]] Result<std::shared_ptr<ServedLink>> Get(LinkId id);
  // Starts the links' masters ahead of need, and stops those of removed links.
  void Reconcile();

  // Whether its origin and store can be used.
  [[nodiscard]] Status Check(const pb::Link& link);
  [[nodiscard]] Result<std::unique_ptr<store::Store>> StoreOf(const pb::Link& link);
  // A whole store. The cluster's own has an empty URL.
  [[nodiscard]] Result<std::shared_ptr<store::Store>> StoreAt(const std::string& url);

 private:
  // Opening can take long, and must hold up only those who need the same thing.
  template <typename T>
  struct Slot {
    std::mutex mutex;
    std::shared_ptr<T> value;
  };
  template <typename Key, typename T>
  using Slots = std::map<Key, std::shared_ptr<Slot<T>>>;

  template <typename Key, typename T>
  std::shared_ptr<Slot<T>> SlotOf(Slots<Key, T>& slots, const Key& key);
  Result<std::shared_ptr<ServedLink>> Serve(const pb::Link& link, const ServedLink* previous);

  const ClusterOptions& options_;
  const std::shared_ptr<store::Store> store_;
  Registry& registry_;
  const std::atomic<bool>& leading_;
  const std::shared_ptr<PageCache> pages_;

  std::mutex mutex_;  // Guards the maps, but not what is in their slots.
  Slots<std::string, store::Store> shards_;
  Slots<LinkId, ServedLink> links_;
};

[[nodiscard]] bool ReachOriginAlike(const pb::Link& a, const pb::Link& b);

}  // namespace pcache::master
