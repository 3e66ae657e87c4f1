#pragma once

#include <dirent.h>

#include <memory>
#include <mutex>
#include <string>

#include "base/lru_cache.h"
#include "origin/directory/tree.h"

namespace pcache::origin::directory {

struct CloseDir {
  void operator()(DIR* stream) const { closedir(stream); }
};
using DirStream = std::unique_ptr<DIR, CloseDir>;

[[nodiscard]] Result<DirStream> OpenStream(int directory);

// The next name other than "." and "..", or an empty one at the end.
[[nodiscard]] Result<std::string> NextName(DIR& stream);

// Lists directories a page at a time, reading each entry once. Thread-safe.
class Lister {
 public:
  explicit Lister(const Tree& tree) : tree_(tree) {}

  [[nodiscard]] Result<ListPage> List(const ListRequest& request);

 private:
  static constexpr uint64_t kMaxPausedStreams = 64;

  [[nodiscard]] Result<DirStream> Resume(const ListRequest& request);
  [[nodiscard]] std::string Pause(DirStream stream);

  const Tree& tree_;

  // Streams stay open between pages because some file systems (overlayfs, older tmpfs) seek by
  // counting entries, which is slow and skips some if others were removed meanwhile.
  std::mutex mutex_;  // Guards paused_.
  LruCache<std::string, DirStream> paused_{kMaxPausedStreams};
};

}  // namespace pcache::origin::directory
