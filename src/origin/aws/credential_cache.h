#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "base/clock.h"
#include "base/result.h"
#include "origin/aws/credentials.h"

namespace pcache::origin::aws {

// Keeps credentials fresh. One caller at a time reloads them, while the others go on with the old
// ones for as long as those last. Thread-safe.
class CredentialCache {
 public:
  using Shared = std::shared_ptr<const Credentials>;

  CredentialCache(std::function<Result<Credentials>()> load, const Clock& clock)
      : load_(std::move(load)), clock_(clock) {}

  [[nodiscard]] Result<Shared> Get();

  // Reloads because a server refused `refused`, and returns whether there are now different ones.
  // Reloads are spaced out: just after one, this waits for the next if `insist`, or else does
  // nothing.
  [[nodiscard]] Result<bool> Replace(const Credentials& refused, bool insist);

 private:
  [[nodiscard]] bool Usable() const;
  [[nodiscard]] Status AwaitLoader(std::unique_lock<std::mutex>& lock);
  [[nodiscard]] Status Load(std::unique_lock<std::mutex>& lock);

  const std::function<Result<Credentials>()> load_;
  const Clock& clock_;

  std::mutex mutex_;  // Guards everything below. Not held while loading.
  std::condition_variable loaded_;
  bool loading_ = false;
  uint64_t loads_ = 0;
  Instant last_load_;
  int64_t reload_at_ns_ = 0;
  Shared current_;
  Error last_error_;
};

}  // namespace pcache::origin::aws
