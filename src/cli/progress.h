#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <string_view>

#include "base/clock.h"

namespace pcache::cli {

// "warming 12 of 40 files: 1.0 GiB of 4.0 GiB (25%), 512.0 MiB/s, 6s left". Parts that are zero,
// and so unknown, are left out.
[[nodiscard]] std::string DescribeProgress(std::string_view activity, uint64_t done_bytes,
                                           uint64_t total_bytes, double bytes_per_second);

// A line on standard error that follows long work, if that is a terminal. Thread-safe.
class Progress {
 public:
  Progress() = default;
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  // Cheap enough to call for every file. `total_bytes` is 0 while unknown.
  void Update(std::string_view activity, uint64_t done_bytes, uint64_t total_bytes);

 private:
  struct Sample {
    Instant time;
    uint64_t done_bytes;
  };

  std::mutex mutex_;
  std::deque<Sample> recent_;  // Guarded by mutex_. The rate is taken over these.
};

}  // namespace pcache::cli
