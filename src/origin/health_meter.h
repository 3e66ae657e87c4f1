#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "origin/origin.h"

namespace pcache::origin {

// Keeps the figures behind Origin::health(). Thread-safe.
class HealthMeter {
 public:
  void Answered() {
    ++requests_;
    reachable_ = true;
  }

  void Failed(const Error& error) {
    ++requests_;
    Refused(error);
  }

  // Records an error without counting another request.
  void Refused(const Error& error) {
    reachable_ = false;
    const std::scoped_lock lock(mutex_);
    last_error_ = error.message;
  }

  void CountRetry() { ++retries_; }
  void CountRead(uint64_t bytes) { bytes_read_ += bytes; }
  void CountWritten(uint64_t bytes) { bytes_written_ += bytes; }
  void SetPreconditions(Preconditions preconditions) { preconditions_ = preconditions; }

  [[nodiscard]] Health Snapshot() const {
    const std::scoped_lock lock(mutex_);
    return {.reachable = reachable_,
            .last_error = last_error_,
            .preconditions = preconditions_,
            .requests = requests_,
            .retries = retries_,
            .bytes_read = bytes_read_,
            .bytes_written = bytes_written_};
  }

 private:
  std::atomic<bool> reachable_ = true;
  std::atomic<Preconditions> preconditions_ = Preconditions::kUntested;
  std::atomic<uint64_t> requests_ = 0;
  std::atomic<uint64_t> retries_ = 0;
  std::atomic<uint64_t> bytes_read_ = 0;
  std::atomic<uint64_t> bytes_written_ = 0;

  mutable std::mutex mutex_;  // Guards last_error_.
  std::string last_error_;
};

}  // namespace pcache::origin
