#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "base/clock.h"

namespace pcache {

// Calls `step` on a thread of its own: at once, then after each pause that `step` returns.
// Destruction cancels a running step (see CancelScope) and waits for it.
class Periodic {
 public:
  Periodic(std::string name, std::function<Duration()> step);
  ~Periodic();
  Periodic(const Periodic&) = delete;
  Periodic& operator=(const Periodic&) = delete;

  // Ends the current pause, or skips the next one.
  void Wake();

 private:
  void Run(const std::function<Duration()>& step);

  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;  // Guarded by mutex_.
  std::thread thread_;
};

}  // namespace pcache
