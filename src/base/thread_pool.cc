#include "base/thread_pool.h"

#include <pthread.h>

#include "base/cancel.h"
#include "base/start_thread.h"

namespace pcache {

ThreadPool::ThreadPool(std::string name, size_t max_threads, size_t max_queued)
    : name_(std::move(name)), max_threads_(max_threads), max_queued_(max_queued) {}

ThreadPool::~ThreadPool() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  has_work_.notify_all();
  for (std::thread& thread : threads_) thread.join();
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
  if (running_ + queue_.size() > threads_.size() && threads_.size() < max_threads_) {
    threads_.push_back(StartThread([this] { Work(); }));
  }
  has_work_.notify_one();
}

void ThreadPool::Work() {
  NameThisThread(name_);
  const CancelScope scope([this] { return stopping_.load(); });
  std::unique_lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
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
}

void NameThisThread(const std::string& name) {
  pthread_setname_np(pthread_self(), name.substr(0, 15).c_str());
}

}  // namespace pcache
