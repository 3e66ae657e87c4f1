#pragma once

#include <atomic>
#include <condition_variable>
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
  Persister(client::LinkClient& client, origin::Resolver origins);

 private:
  void NoteChange();
  Duration Step();
  Result<bool> Round(Duration& waited);
  void Persist(const std::string& key, Revision uploaded_before);

  client::LinkClient& client_;
  const origin::Resolver origins_;

  std::mutex mutex_;  // Guards the two below.
  std::set<std::string> in_flight_;
  bool changed_ = true;  // Since the last round began.
  std::condition_variable has_changed_;
  std::atomic<bool> origin_down_ = false;
  Instant next_round_;  // The rounds' own.

  ThreadPool pool_;
  client::Client::Subscription subscription_;
  Periodic rounds_;
};

}  // namespace pcache::jobs
