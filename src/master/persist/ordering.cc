#include "master/persist/ordering.h"

#include <fnmatch.h>

#include <algorithm>

#include "master/persist/queue.h"

namespace pcache::master {
namespace {

using Matcher = std::function<bool(std::string_view key, const pb::Pending&)>;

bool IsRemoval(std::string_view key, const pb::Pending& pending) {
  return pending.removal() && !IsSidecarKey(key);
}

bool IsUpload(std::string_view key, const pb::Pending& pending) {
  return !pending.removal() && pending.hold() == pb::Pending::NONE && !IsSidecarKey(key);
}

// Some origins cannot hold both "a" and "a/b". Looks for such a rival of `key` in the queue.
Result<bool> HasRival(Tree& tree, const std::string& key, const Matcher& matches) {
  for (size_t slash = key.find('/'); slash != std::string::npos; slash = key.find('/', slash + 1)) {
    const std::string_view ancestor = std::string_view(key).substr(0, slash);
    const auto pending = PCACHE_TRY(GetPending(tree, ancestor, Transaction::Depend::kNo));
    if (pending && matches(ancestor, *pending)) return true;
  }
  return !IsMarkerKey(key) && PCACHE_TRY(AnyPending(tree, key + '/', matches));
}

// A name such as _SUCCESS, whose presence tells readers that its neighbours are complete.
bool IsCompletionMarker(const pb::Link& link, std::string_view key) {
  const std::string name(key.substr(ParentOfKey(key).size()));
  return !IsSidecarKey(key) && !IsMarkerKey(key) &&
         std::ranges::any_of(link.markers(), [&](const std::string& pattern) {
           return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
         });
}

}  // namespace

Result<bool> UploadMustWait(Tree& tree, const std::string& key, const pb::Pending& pending) {
  if (IsSidecarKey(key)) return false;
  if (PCACHE_TRY(HasRival(tree, key, IsRemoval))) return true;
  if (!IsCompletionMarker(tree.link(), key)) return false;
  const std::string_view parent = ParentOfKey(key);
  return AnyPending(tree, parent, [&](std::string_view other, const pb::Pending& earlier) {
    if (earlier.removal() || !earlier.closed() || earlier.hold() == pb::Pending::CACHE_ONLY ||
        earlier.since() > pending.latest()) {
      return false;
    }
    // Markers side by side go in the order they were written; deeper ones go first.
    if (ParentOfKey(other) != parent || !IsCompletionMarker(tree.link(), other)) return true;
    return std::pair(earlier.since(), other) < std::pair(pending.since(), std::string_view(key));
  });
}

Result<bool> RemovalMustWait(Tree& tree, const std::string& key, const pb::Pending& pending,
                             Revision uploaded_before) {
  if (IsPreservedKey(key)) return false;
  // A directory origin can remove only an empty directory.
  const auto is_inside = [&](std::string_view other, const pb::Pending& inner) {
    return other != key && IsRemoval(other, inner);
  };
  if (IsMarkerKey(key) && PCACHE_TRY(AnyPending(tree, key, is_inside))) return true;
  if (pending.latest() < uploaded_before) return false;
  return IsSidecarKey(key) || !PCACHE_TRY(HasRival(tree, key, IsUpload));
}

}  // namespace pcache::master
