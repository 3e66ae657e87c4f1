#pragma once

#include <mutex>
#include <string>

#include "base/result.h"
#include "proto/job.pb.h"

namespace pcache::jobs {

// The progress of a running job. Thread-safe.
class Tally {
 public:
  // `change` takes a pb::Job::Progress&.
  template <typename Change>
  void Update(Change change) {
    const std::scoped_lock lock(mutex_);
    change(progress_);
  }

  void AddDone(uint64_t files, uint64_t bytes) {
    Update([&](pb::Job::Progress& progress) {
      progress.set_files(progress.files() + files);
      progress.set_bytes(progress.bytes() + bytes);
    });
  }

  void AddFailure(const std::string& path, const Error& error) {
    Update([&](pb::Job::Progress& progress) {
      progress.set_failed(progress.failed() + 1);
      if (progress.failures_size() >= kMaxFailures) return;
      pb::Job::Failure& failure = *progress.add_failures();
      failure.set_path(path.substr(0, kMaxTextBytes));
      failure.set_error(error.message.substr(0, kMaxTextBytes));
    });
  }

  // Why the job as a whole stopped is listed even if the list is full.
  void AddFinalFailure(const std::string& path, const Error& error) {
    Update([](pb::Job::Progress& progress) {
      if (progress.failures_size() >= kMaxFailures) progress.mutable_failures()->RemoveLast();
    });
    AddFailure(path, error);
  }

  [[nodiscard]] pb::Job::Progress Read() {
    const std::scoped_lock lock(mutex_);
    return progress_;
  }

 private:
  // These keep a job's record well inside one store value.
  static constexpr int kMaxFailures = 100;
  static constexpr size_t kMaxTextBytes = 2048;

  std::mutex mutex_;
  pb::Job::Progress progress_;
};

}  // namespace pcache::jobs
