#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <unordered_map>

#include "client/datasets/tree.h"
#include "client/datasets/version_reader.h"

namespace pcache::client {

// What the tree knows of datasets: which versions each has, and the readers of those in use.
// Thread-safe.
class Catalog {
 public:
  // Never changes.
  struct Summary {
    std::string name;
    uint64_t number = 0;
    uint64_t id = 0;
    uint64_t parent = 0;
    int64_t created_ns = 0;
    dataset::Traits top;
  };
  struct Listing {
    std::map<uint64_t, const Summary*> versions;        // By number; at least one.
    std::map<std::string, uint64_t, std::less<>> tags;  // With "latest".
    dataset::Traits audience;
    Instant asked_at;
    Instant good_until;
  };
  using ListingPtr = std::shared_ptr<const Listing>;

  // `client` must outlive it.
  Catalog(Client& client, TreeOptions options);

  // Sorted, and current.
  [[nodiscard]] Result<std::vector<std::string>> Names();
  // As it was at `since` or later, and at most a second ago. While no master answers, as it was
  // last heard, unless `since` rules that out.
  [[nodiscard]] Result<ListingPtr> Get(const std::string& name, Instant since = {});
  // Whatever is listed next is current.
  void Expire();

  // Null unless some listing has had it. Lasts as long as the catalog.
  [[nodiscard]] const Summary* Find(uint64_t id);
  // Fails with kStale if it has been removed.
  [[nodiscard]] Result<std::shared_ptr<VersionReader>> Open(const Summary& version);

  // Whether anyone who may enter the dataset may read every byte of the version's objects. Those
  // also hold files that only earlier versions have.
  [[nodiscard]] Result<bool> HasPublicObjects(const Summary& version);

 private:
  using Lock = std::unique_lock<std::mutex>;

  [[nodiscard]] Result<Listing> Ask(const std::string& name);
  [[nodiscard]] const Summary* Remember(const pb::DatasetVersion& record);
  // Needs the mutex. Takes out the readers of the versions that `now` lacks.
  [[nodiscard]] std::vector<std::shared_ptr<VersionReader>> TakeRemoved(const std::string& name,
                                                                        const Listing* now);

  Client& client_;
  const TreeOptions options_;

  std::shared_mutex summaries_mutex_;
  std::unordered_map<uint64_t, Summary> summaries_;  // By id. Guarded by summaries_mutex_.

  struct Opened {
    std::shared_ptr<VersionReader> reader;
    uint64_t used_at = 0;
  };
  std::mutex mutex_;  // Guards what follows. Never held over a call, or while a reader ends.
  std::condition_variable changed_;
  std::unordered_map<std::string, ListingPtr> listings_;
  std::set<std::string> asking_;
  Instant expired_at_;
  std::map<const Summary*, Opened> readers_;
  std::set<const Summary*> opening_;
  uint64_t uses_ = 0;
  std::map<const Summary*, bool> public_objects_;
};

}  // namespace pcache::client
