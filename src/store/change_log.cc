#include "store/change_log.h"

#include <algorithm>

#include "base/cancel.h"

namespace pcache::store {
namespace {

uint64_t MemoryOf(const Changes::Key& change) { return sizeof(change) + change.key.size(); }

}  // namespace

ChangeLog::ChangeLog(Revision revision, uint64_t capacity_bytes)
    : capacity_bytes_(capacity_bytes), newest_(revision), forgotten_(revision) {}

void ChangeLog::Append(Revision revision, const std::vector<Commit::Mutation>& mutations) {
  {
    const std::scoped_lock lock(mutex_);
    for (const Commit::Mutation& mutation : mutations) {
      keys_.push_back({mutation.key, revision});
      bytes_ += MemoryOf(keys_.back());
    }
    while (bytes_ > capacity_bytes_ && keys_.front().revision != revision) {
      forgotten_ = keys_.front().revision;
      bytes_ -= MemoryOf(keys_.front());
      keys_.pop_front();
    }
    newest_ = revision;
  }
  appended_.notify_all();
}

Result<Changes> ChangeLog::After(Revision after, size_t limit, Duration wait) {
  if (wait <= 0s && after == newest_) return Changes{.through = after};

  std::unique_lock lock(mutex_);
  const Instant now = Now();
  const Instant deadline = now + std::min(wait, Instant::max() - now);
  const Status waited = WaitUntil(appended_, lock, deadline, [&] { return newest_ != after; });
  if (Is(waited, Code::kInterrupted)) return std::unexpected(waited.error());
  if (after < forgotten_ || after > newest_) {
    return Fail(Code::kStale, "revision {} is outside the store's history, {} to {}", after,
                forgotten_, newest_.load());
  }

  Changes changes{.through = after};
  for (auto next = std::ranges::upper_bound(keys_, after, {}, &Changes::Key::revision);
       next != keys_.end(); ++next) {
    const bool full = changes.keys.size() >= std::max<size_t>(limit, 1);
    if (full && next->revision != changes.through) break;
    changes.keys.push_back(*next);
    changes.through = next->revision;
  }
  changes.more = changes.through < newest_;
  return changes;
}

}  // namespace pcache::store
