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

void ChangeLog::Restart(Revision revision) {
  {
    const std::scoped_lock lock(mutex_);
    keys_.clear();
    bytes_ = 0;
    forgotten_ = revision;
    newest_ = revision;
  }
  appended_.notify_all();
}

Result<Changes> ChangeLog::After(std::string_view prefix, Revision after, size_t limit,
                                 Duration wait) {
  if (wait <= 0s && after == newest_) return Changes{.through = after};

  std::unique_lock lock(mutex_);
  const Instant now = Now();
  const Instant deadline = now + std::min(wait, Instant::max() - now);
  for (;;) {
    const Status waited = WaitUntil(appended_, lock, deadline, [&] { return newest_ != after; });
    if (Is(waited, Code::kInterrupted)) return std::unexpected(waited.error());
    if (after < forgotten_ || after > newest_) {
      return Fail(Code::kStale, "revision {} is outside the store's history, {} to {}", after,
                  forgotten_, newest_.load());
    }
    Changes changes = Collect(prefix, after, limit);
    if (!changes.keys.empty() || Now() >= deadline) return changes;
    after = changes.through;
  }
}

Changes ChangeLog::Collect(std::string_view prefix, Revision after, size_t limit) const {
  Changes changes{.through = newest_};
  for (auto next = std::ranges::upper_bound(keys_, after, {}, &Changes::Key::revision);
       next != keys_.end(); ++next) {
    if (!next->key.starts_with(prefix)) continue;
    const bool full = changes.keys.size() >= std::max<size_t>(limit, 1);
    if (full && next->revision != changes.keys.back().revision) {
      changes.through = changes.keys.back().revision;
      changes.more = true;
      break;
    }
    changes.keys.push_back(*next);
  }
  return changes;
}

}  // namespace pcache::store
