#pragma once

#include <mutex>

#include "base/lru_cache.h"
#include "base/thread_pool.h"
#include "client/metadata.h"
#include "rpc/worker_methods.h"

namespace pcache::client {

// A job that reads a few small files of a directory from the origin will usually read the rest.
// This fetches them ahead of it, further with each miss. Thread-safe.
class Neighbours {
 public:
  static constexpr uint64_t kSmallFileBytes = 4 * kMiB;

  Neighbours(Metadata& metadata, rpc::Channel& worker);

  // A small file was not cached. Returns at once.
  void NoteMiss(const NodeRef& file);

 private:
  struct Progress {
    uint32_t misses = 0;
    bool running = false;
    std::string after;  // The last name that was fetched.
    bool wrapped = false;
    Instant resume_at;  // Once the whole directory has been gone through.
  };

  void Fetch(Ino directory, Progress progress);
  Status FetchPage(Ino directory, Progress& progress, uint64_t& credit_bytes);
  Status Offer(pb::FetchBlobsRequest request);

  Metadata& metadata_;
  rpc::Channel& worker_;
  std::mutex mutex_;  // Guards the two below.
  LruCache<Ino, Progress> directories_;
  uint32_t busy_directories_ = 0;  // How many have had a second miss.
  ThreadPool pool_;
};

}  // namespace pcache::client
