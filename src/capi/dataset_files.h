#pragma once

#include <atomic>
#include <vector>

#include "capi/caller.h"
#include "dataset/manifest.h"

namespace pcache::capi {

// A manifest's files as a caller may see them: through symbolic links, and as modes allow. A number
// is as good as a listing, so it takes permission to list every directory above. Thread-safe.
class DatasetFiles {
 public:
  struct Regular {
    dataset::FileIndex index = 0;
    dataset::Location location;
  };

  // `manifest` must outlive it.
  DatasetFiles(const dataset::Manifest& manifest, Caller caller);

  // The file itself, or the one that it is a link to. A link that leaves the dataset is kCrossLink.
  [[nodiscard]] Result<Regular> Follow(dataset::FileIndex file) const;
  // Follows every link but a final one, which has a number of its own.
  [[nodiscard]] Result<dataset::FileIndex> Find(std::string_view path) const;

  // These fail with kDenied, and cost nothing in a dataset that anyone may read.
  [[nodiscard]] Status CheckListable(dataset::DirectoryIndex directory) const;
  [[nodiscard]] Status CheckVisible(dataset::FileIndex file) const;
  [[nodiscard]] Status CheckReadable(dataset::FileIndex file) const;

 private:
  [[nodiscard]] Result<dataset::FileIndex> Walk(std::string_view path, bool follow) const;

  const dataset::Manifest& manifest_;
  const Caller caller_;
  const bool has_links_;
  const bool unrestricted_;
  mutable std::vector<std::atomic<bool>> known_listable_;  // By directory.
};

}  // namespace pcache::capi
