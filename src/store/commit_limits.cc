#include "store/commit_limits.h"

#include <algorithm>

#include "base/text.h"

namespace pcache::store {

Status CheckLimits(const Commit& commit) {
  const size_t conditions = commit.keys.size() + commit.ranges.size();
  if (std::max(conditions, commit.mutations.size()) > kMaxCommitOperations) {
    return Fail(Code::kTooLarge,
                "a commit has {} conditions and {} mutations; the limit is {} each", conditions,
                commit.mutations.size(), kMaxCommitOperations);
  }

  const auto size_of = [&](const std::string& key) {
    return key.size() - commit.view_prefix_bytes;
  };
  size_t bytes = 0;
  std::vector<std::string_view> written;
  written.reserve(commit.mutations.size());
  for (const auto& condition : commit.keys) bytes += size_of(condition.key);
  for (const auto& range : commit.ranges) bytes += size_of(range.begin) + size_of(range.end);
  for (const auto& [key, value] : commit.mutations) {
    if (size_of(key) == 0) return Fail(Code::kInvalid, "a commit writes the empty key");
    bytes += size_of(key) + (value ? value->size() : size_of(key));
    written.push_back(key);
  }
  if (bytes > kMaxCommitBytes) {
    return Fail(Code::kTooLarge, "a commit has {} bytes; the limit is {}", bytes, kMaxCommitBytes);
  }

  std::ranges::sort(written);
  if (const auto twice = std::ranges::adjacent_find(written); twice != written.end()) {
    return Fail(Code::kInvalid, "a commit writes the key {} twice", Hex(*twice));
  }
  return {};
}

}  // namespace pcache::store
