#include "client/legacy.h"

#include <algorithm>
#include <map>

namespace pcache::client {

Legacy::Legacy(Estate& estate) : estate_(estate) {
  using Kind = Estate::Kind;
  for (const auto& lease : estate.Inherit<pb::LeaseNote>(Kind::kLease)) {
    leases_.push_back(lease.message.lease());
  }
  std::map<uint64_t, std::vector<pb::ChangeNote>> batches;
  for (auto& change : estate.Inherit<pb::ChangeNote>(Kind::kChange)) {
    batches[change.message.batch()].push_back(std::move(change.message));
  }
  for (auto& writer : estate.Inherit<pb::WriterNote>(Kind::kWriter)) {
    const uint64_t batch = writer.message.batch();
    // An heir that died before it settled has noted the same batch again, with its commit's id.
    const auto same =
        std::ranges::find(writers_, batch, [](const Writer& each) { return each.note.batch(); });
    if (batch != 0 && same != writers_.end()) {
      same->note = std::move(writer.message);
    } else {
      writers_.push_back({std::move(writer.message), std::move(batches[batch])});
    }
  }
  for (auto& lock : estate.Inherit<pb::LockNote>(Kind::kLock))
    locks_.push_back(std::move(lock.message));
}

Client::Subscription Legacy::Enlist(std::function<Status()> commit) {
  const std::scoped_lock lock(mutex_);
  const auto added = committers_.insert(committers_.end(), std::move(commit));
  return {&*added, [this, added](const void* /*commit*/) {
            const std::scoped_lock relock(mutex_);
            committers_.erase(added);
          }};
}

Status Legacy::CommitAll() {
  const std::scoped_lock lock(mutex_);
  Status outcome;
  for (const auto& commit : committers_) {
    if (Status committed = commit(); outcome) outcome = std::move(committed);
  }
  return outcome;
}

}  // namespace pcache::client
