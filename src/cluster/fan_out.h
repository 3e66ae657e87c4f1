#pragma once

#include <functional>
#include <string>

#include "base/thread_pool.h"

namespace pcache::cluster {

// Makes calls to many workers at once. Thread-safe.
class FanOut {
 public:
  FanOut(std::string name, size_t max_threads)
      : max_threads_(max_threads), threads_(std::move(name), max_threads, 4 * max_threads) {}

  // Calls `work` with each number below `count`, up to `width` at a time, and returns when no call
  // is running. The caller takes part, so busy threads only make it slower. The first failure, or
  // the caller's CancelScope, cancels the rest.
  [[nodiscard]] Status Run(size_t count, const std::function<Status(size_t)>& work,
                           size_t width = SIZE_MAX);

 private:
  const size_t max_threads_;
  ThreadPool threads_;
};

}  // namespace pcache::cluster
