#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "store/store.h"

namespace pcache::store {

// The keys that recent commits changed, kept in memory within a budget. Thread-safe.
class ChangeLog {
 public:
  // History starts after `revision`.
  ChangeLog(Revision revision, uint64_t capacity_bytes);

  // Revisions must ascend. The newest commit is kept even if it alone exceeds the budget.
  void Append(Revision revision, const std::vector<Commit::Mutation>& mutations);

  // Forgets everything: history starts again after `revision`.
  void Restart(Revision revision);

  // Has the contract of Store::WatchPrefix. Takes no lock when there is nothing new and no `wait`.
  [[nodiscard]] Result<Changes> After(std::string_view prefix, Revision after, size_t limit,
                                      Duration wait);

  [[nodiscard]] Revision newest() const { return newest_; }

 private:
  // Needs mutex_.
  [[nodiscard]] Changes Collect(std::string_view prefix, Revision after, size_t limit) const;

  const uint64_t capacity_bytes_;
  std::atomic<Revision> newest_;  // Written under mutex_.

  std::mutex mutex_;  // Guards everything below.
  std::condition_variable appended_;
  std::deque<Changes::Key> keys_;
  Revision forgotten_;  // History is complete after this revision.
  uint64_t bytes_ = 0;
};

}  // namespace pcache::store
