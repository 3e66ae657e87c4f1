#include "store/etcd/batch.h"

#include <algorithm>

#include "store/etcd/url.h"

namespace pcache::store::etcd {
namespace {

// The limits of a commit leave room for what is added to each key: a commit names a key at most
// four times an operation, in a range's two ends, a deletion and the head.
constexpr size_t kEtcdRequestBytes = 1536 * kKiB;
constexpr size_t kFramingBytesPerKey = 32;
static_assert(kMaxCommitBytes + (4 * (kMaxCommitOperations + 1) *
                                 (kMaxUrlPrefixBytes + kMaxViewPrefixBytes + kFramingBytesPerKey)) <
              kEtcdRequestBytes);

size_t BytesInBatch(const Commit& commit) {
  size_t bytes = 0;
  for (const auto& condition : commit.keys) bytes += condition.key.size();
  for (const auto& range : commit.ranges) bytes += range.begin.size() + range.end.size();
  for (const auto& [key, value] : commit.mutations) {
    bytes += key.size() + (value ? value->size() : key.size());
  }
  return bytes;
}

}  // namespace

bool Batch::TryAdd(const Commit& commit) {
  const size_t bytes = bytes_ + BytesInBatch(commit);
  if (!mutations_.empty()) {
    size_t conditions = keys_.size() + ranges_.size() + commit.ranges.size();
    for (const auto& [key, revision] : commit.keys) {
      conditions += keys_.contains({key, revision}) ? 0 : 1;
    }
    size_t mutations = mutations_.size();
    for (const auto& each : commit.mutations) mutations += mutations_.contains(each.key) ? 0 : 1;
    const bool fits =
        std::max(conditions, mutations) <= kMaxCommitOperations && bytes <= kMaxCommitBytes;
    if (!fits || Clashes(commit)) return false;
  }
  bytes_ = bytes;
  for (const auto& [key, revision] : commit.keys) keys_.emplace(key, revision);
  for (const auto& range : commit.ranges) ranges_.push_back(&range);
  for (const auto& mutation : commit.mutations) mutations_[mutation.key] = &mutation;
  return true;
}

Commit Batch::Merged() const {
  Commit merged;
  for (const auto& [key, revision] : keys_) merged.keys.push_back({std::string(key), revision});
  for (const auto* range : ranges_) merged.ranges.push_back(*range);
  for (const auto& [key, mutation] : mutations_) merged.mutations.push_back(*mutation);
  return merged;
}

bool Batch::Clashes(const Commit& commit) const {
  for (const auto& condition : commit.keys) {
    if (mutations_.contains(condition.key)) return true;
  }
  for (const auto& range : commit.ranges) {
    const auto next = mutations_.lower_bound(range.begin);
    if (next != mutations_.end() && next->first < range.end) return true;
  }
  return std::ranges::any_of(commit.mutations, [&](const Commit::Mutation& mutation) {
    const auto named = keys_.lower_bound({mutation.key, 0});
    if (named != keys_.end() && named->first == mutation.key) return true;
    return std::ranges::any_of(ranges_, [&](const auto* range) {
      return mutation.key >= range->begin && mutation.key < range->end;
    });
  });
}

}  // namespace pcache::store::etcd
