#pragma once

#include <mutex>
#include <set>
#include <string>

#include "base/periodic.h"
#include "base/thread_pool.h"
#include "client/client.h"
#include "origin/origin.h"

namespace pcache::jobs {

// Brings the origin up to date: goes round the master's queue and runs what is due, in parallel,
// one piece of work for a key at a time.
class Persister {
 public:
  Persister(client::Client& client, origin::Resolver origins);

 private:
  Duration Step();
  Result<bool> Round(Duration& waited);
  void Persist(const std::string& key, Revision uploaded_before);

  client::Client& client_;
  const origin::Resolver origins_;

  std::mutex mutex_;
  std::set<std::string> in_flight_;   // Guarded by mutex_.
  std::atomic<bool> changed_ = true;  // Since the last round began.
  std::atomic<bool> origin_down_ = false;
  Instant next_round_;

  ThreadPool pool_;
  client::Client::Subscription subscription_;
  Periodic rounds_;
};

}  // namespace pcache::jobs
