#include "base/periodic.h"

#include "base/cancel.h"
#include "base/start_thread.h"
#include "base/thread_pool.h"

namespace pcache {

Periodic::Periodic(std::string name, std::function<Duration()> step)
    : thread_(StartThread([this, name = std::move(name), step = std::move(step)] {
        NameThisThread(name);
        Run(step);
      })) {}

Periodic::~Periodic() {
  stopping_ = true;
  Wake();
  thread_.join();
}

void Periodic::Wake() {
  const std::scoped_lock lock(mutex_);
  woken_ = true;
  changed_.notify_one();
}

void Periodic::Run(const std::function<Duration()>& step) {
  const CancelScope scope([this] { return stopping_.load(); });
  while (!stopping_) {
    const Duration pause = step();
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, pause, [this] { return woken_; });
    woken_ = false;
  }
}

}  // namespace pcache
