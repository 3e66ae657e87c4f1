#pragma once

#include <mutex>
#include <string>

#include "base/lru_cache.h"
#include "base/thread_pool.h"
#include "client/session.h"
#include "client/types.h"

namespace pcache::client {

// Tells the master of the directories that this client has begun to read through, so that a link
// which asks for it has them warmed. Thread-safe.
class Readings {
 public:
  explicit Readings(Session& session);

  // The start of a file was not cached. Returns at once.
  void NoteMiss(const NodeRef& file);

 private:
  struct Sighting {
    Ino first_file = 0;
    Instant began;
    bool told = false;
  };

  Session& session_;
  std::mutex mutex_;
  LruCache<Ino, Sighting> directories_;  // Guarded by mutex_.
  ThreadPool teller_;
};

}  // namespace pcache::client
