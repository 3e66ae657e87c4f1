#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <string>

#include "base/cancel.h"
#include "base/thread_pool.h"

namespace pcache::jobs::fold {

// Threads for tasks that must all succeed: the first failure cancels the others, and is what Start
// and Finish return from then on. Destruction cancels what is left. Thread-safe.
class Crew {
 public:
  using Task = std::function<Status()>;

  Crew(std::string name, size_t threads) : pool_(std::move(name), threads, threads) {}

  // Waits while the crew is far behind.
  [[nodiscard]] Status Start(Task task) {
    PCACHE_TRY(pool_.Submit([this, task = std::move(task)] { Run(task); }));
    return outcome();
  }

  // For a task of this crew, which does the work itself rather than wait, and so cannot deadlock.
  void Spawn(const Task& task) {
    if (!pool_.TrySubmit([this, task] { Run(task); })) Run(task);
  }

  [[nodiscard]] Status Finish() {
    PCACHE_TRY(pool_.Drain());
    return outcome();
  }

  [[nodiscard]] Status outcome() {
    if (!failed_) return {};
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

 private:
  void Run(const Task& task) {
    const CancelScope scope([this] { return failed_.load(); });
    Status done = Cancelled() ? Fail(Code::kInterrupted, "interrupted") : task();
    if (done) return;
    const std::scoped_lock lock(mutex_);
    if (!failed_.exchange(true)) failure_ = std::move(done);
  }

  std::atomic<bool> failed_ = false;
  std::mutex mutex_;
  Status failure_;   // Guarded by mutex_.
  ThreadPool pool_;  // Last, so that its threads end first.
};

}  // namespace pcache::jobs::fold
