#include "cluster/fan_out.h"

#include <memory>
#include <optional>

#include "base/cancel.h"
#include "base/trace.h"

namespace pcache::cluster {
namespace {

// Outlives the call, for threads that come after the work is done.
class SharedRun {
 public:
  SharedRun(size_t count, const std::function<Status(size_t)>& work) : count_(count), work_(work) {}

  void TakePart() {
    const CancelScope scope([this] { return failed_.load(); });
    std::unique_lock lock(mutex_);
    while (next_ < count_ && !failed_) {
      const size_t index = next_++;
      ++running_;
      lock.unlock();
      Status done = work_(index);
      lock.lock();
      Note(std::move(done));
      if (const Trace* own = Trace::Current(); own != caller_trace_) last_times_ = own->Times();
      if (--running_ == 0) idle_.notify_all();
    }
  }

  // On another thread than the caller's.
  void Help() {
    Trace trace;
    std::optional<Trace::Scope> traced;
    if (caller_trace_ != nullptr) traced.emplace(trace, Hop::kWorker);
    TakePart();
  }

  Status Finish() {
    const Instant began = Now();
    std::unique_lock lock(mutex_);
    const auto idle = [this] { return running_ == 0; };
    Note(WaitUntil(idle_, lock, Instant::max(), idle));
    idle_.wait(lock, idle);
    if (caller_trace_ != nullptr) caller_trace_->Explain(began, last_times_);
    return outcome_;
  }

 private:
  void Note(Status status) {
    if (!status && !failed_.exchange(true)) outcome_ = std::move(status);
  }

  const size_t count_;
  const std::function<Status(size_t)>& work_;
  Trace* const caller_trace_ = Trace::Current();
  std::atomic<bool> failed_ = false;
  std::mutex mutex_;  // Guards what follows.
  std::condition_variable idle_;
  size_t next_ = 0;
  size_t running_ = 0;
  Status outcome_;
  HopTimes last_times_{};  // Of the helper that finished last.
};

}  // namespace

Status FanOut::Run(size_t count, const std::function<Status(size_t)>& work, size_t width) {
  if (count == 1) return work(0);
  const auto run = std::make_shared<SharedRun>(count, work);
  for (size_t started = 1; started < std::min({count, width, max_threads_}); ++started) {
    if (!threads_.TrySubmit([run] { run->Help(); })) break;
  }
  run->TakePart();
  return run->Finish();
}

}  // namespace pcache::cluster
