#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>

#include "base/thread_pool.h"
#include "master/tree.h"

namespace pcache::master {

// What objects cannot say about one directory's entries, by name.
using SidecarItems = std::map<std::string, pb::Sidecar::Item, std::less<>>;

// The origin key of the sidecar for this prefix.
[[nodiscard]] std::string SidecarObject(std::string_view prefix);

// The sidecar that the directory needs now; empty if it needs none.
[[nodiscard]] Result<std::string> ComposeSidecar(Tree& tree, const pb::Inode& directory);

// What the origin shows for a name, given its object or prefix, and its sidecar item.
[[nodiscard]] std::optional<Listed> WithSidecar(std::optional<Listed> found,
                                                const pb::Sidecar::Item* item);

// Fetches sidecars. Most directories have none, so one shared LIST stands in for asking about each.
// Thread-safe.
class SidecarReader {
 public:
  struct Answer {
    SidecarItems items;
    int64_t as_of_ns = 0;
  };

  explicit SidecarReader(Context& context) : context_(context) {}

  // Starts the shared LIST if a `Read` would need it, so that it overlaps the directory's own.
  void Anticipate(const pb::Inode& directory, int64_t not_before_ns);

  // The answer is at least as recent as `not_before_ns`.
  [[nodiscard]] Result<Answer> Read(const pb::Inode& directory, int64_t not_before_ns);

 private:
  Result<std::optional<int64_t>> KnownAbsentAsOf(const std::string& key, int64_t not_before_ns);
  Status Reindex();
  Result<SidecarItems> Fetch(const std::string& key);

  Context& context_;
  std::mutex mutex_;  // Held while indexing, so that one LIST serves all who wait.
  int64_t indexed_ns_ = 0;
  bool too_many_ = false;
  std::unordered_set<std::string> present_;
  ThreadPool indexer_{"list-sidecars", 1, 1};
};

}  // namespace pcache::master
