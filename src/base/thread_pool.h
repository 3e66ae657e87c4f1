#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/result.h"

namespace pcache {

// Runs tasks in order on threads that start as they are needed, and end when they are not.
// Thread-safe.
// Destruction drops the queued tasks, cancels the running ones (see CancelScope) and waits for
// them.
class ThreadPool {
 public:
  using Task = std::move_only_function<void()>;

  ThreadPool(std::string name, size_t max_threads, size_t max_queued, Duration idle_limit = 10s);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  // Waits for room in the queue. Fails with kInterrupted if the caller is cancelled first.
  [[nodiscard]] Status Submit(Task task);

  // Returns false, and drops the task, if the queue is full.
  bool TrySubmit(Task task);

  // Waits until nothing is queued or running.
  [[nodiscard]] Status Drain();

 private:
  struct Runner {
    std::thread thread;
    std::condition_variable called;
  };
  using Runners = std::list<Runner>;

  void Enqueue(Task task);
  void Work(Runners::iterator self);
  // False if the thread is to end.
  [[nodiscard]] bool AwaitTask(std::unique_lock<std::mutex>& lock, Runner& self);

  const std::string name_;
  const size_t max_threads_;
  const size_t max_queued_;
  const Duration idle_limit_;
  std::atomic<bool> stopping_ = false;

  std::mutex mutex_;  // Guards everything below.
  std::condition_variable has_room_;
  std::deque<Task> queue_;
  Runners runners_;
  // The last is called first, so that those which a burst left behind reach their limit.
  std::vector<Runner*> idle_;
  std::thread ended_;  // For the next that ends to join.
  size_t running_ = 0;
};

// Shows in top and perf; cut to the kernel's 15 characters.
void NameThisThread(const std::string& name);

}  // namespace pcache
