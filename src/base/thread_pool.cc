#include "base/thread_pool.h"

#include <pthread.h>

#include <utility>

#include "base/cancel.h"
#include "base/start_thread.h"

namespace pcache {

ThreadPool::ThreadPool(std::string name, size_t max_threads, size_t max_queued, Duration idle_limit)
    : name_(std::move(name)),
      max_threads_(max_threads),
      max_queued_(max_queued),
      idle_limit_(idle_limit) {}

ThreadPool::~ThreadPool() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
    for (Runner* runner : idle_) runner->called.notify_one();
  }
  for (Runner& runner : runners_) runner.thread.join();
  if (ended_.joinable()) ended_.join();
}

Status ThreadPool::Submit(Task task) {
  std::unique_lock lock(mutex_);
  PCACHE_TRY(WaitUntil(has_room_, lock, Instant::max(),
                       [this] { return stopping_ || queue_.size() < max_queued_; }));
  if (stopping_) return Fail(Code::kInterrupted, "shutting down");
  Enqueue(std::move(task));
  return {};
}

bool ThreadPool::TrySubmit(Task task) {
  const std::scoped_lock lock(mutex_);
  if (stopping_ || queue_.size() >= max_queued_) return false;
  Enqueue(std::move(task));
  return true;
}

Status ThreadPool::Drain() {
  std::unique_lock lock(mutex_);
  return WaitUntil(has_room_, lock, Instant::max(),
                   [this] { return queue_.empty() && running_ == 0; });
}

void ThreadPool::Enqueue(Task task) {
  queue_.push_back(std::move(task));
  if (!idle_.empty()) {
    idle_.back()->called.notify_one();
    idle_.pop_back();
  } else if (running_ + queue_.size() > runners_.size() && runners_.size() < max_threads_) {
    Runners added(1);  // Apart, in case no thread can be had.
    added.front().thread = StartThread([this, self = added.begin()] { Work(self); });
    runners_.splice(runners_.end(), added);
  }
}

bool ThreadPool::AwaitTask(std::unique_lock<std::mutex>& lock, Runner& self) {
  while (!stopping_ && queue_.empty()) {
    idle_.push_back(&self);
    const bool late = self.called.wait_for(lock, idle_limit_) == std::cv_status::timeout;
    if (std::erase(idle_, &self) != 0 && late && queue_.empty()) return false;
  }
  return !stopping_;
}

void ThreadPool::Work(Runners::iterator self) {
  NameThisThread(name_);
  const CancelScope scope([this] { return stopping_.load(); });
  std::unique_lock lock(mutex_);
  while (AwaitTask(lock, *self)) {
    Task task = std::move(queue_.front());
    queue_.pop_front();
    ++running_;
    has_room_.notify_all();
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
    if (--running_ == 0) has_room_.notify_all();
  }
  if (stopping_) return;
  std::thread previous = std::exchange(ended_, std::move(self->thread));
  runners_.erase(self);
  lock.unlock();
  if (previous.joinable()) previous.join();
}

void NameThisThread(const std::string& name) {
  pthread_setname_np(pthread_self(), name.substr(0, 15).c_str());
}

}  // namespace pcache
