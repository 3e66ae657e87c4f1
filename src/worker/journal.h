#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "worker/disk.h"

namespace pcache::worker {

// A file of checksummed records, replayed at start. A record that is torn or damaged is skipped and
// the later ones are kept, so each should make sense alone. Thread-safe.
class Journal {
 public:
  static constexpr size_t kFrameBytes = 8;
  static constexpr size_t kMaxRecordBytes = 1024;

  Journal(Disk& disk, std::string directory, std::string_view name);

  // Replays the file, or creates it. Fails with kUnsupported if a newer release wrote it.
  [[nodiscard]] Status Open(const std::function<void(std::string_view record)>& replay);
  // Whether the file is from an earlier boot, or damaged, so that the records may promise more than
  // the disk kept. Only Rewrite makes the next Open trust it again.
  [[nodiscard]] bool suspect() const { return suspect_; }

  // Only buffers, so it may be called under the lock that orders the changes.
  void Add(std::string_view record);
  // Makes what was added survive this process. After a failure it stays buffered.
  [[nodiscard]] Status Flush();
  // Makes what was added survive a power failure. Concurrent callers share one sync.
  [[nodiscard]] Status Sync();
  // Makes the next Open suspect. Works on a full disk, for changes that could not be recorded.
  [[nodiscard]] Status Distrust();

  // Replaces the file, durably, while others go on adding. `snapshot` is called until it returns
  // false, and each time passes a slice of the present state to AddToRewrite. Records added
  // meanwhile go to both files, so replaying one twice must be harmless.
  [[nodiscard]] Status Rewrite(const std::function<bool()>& snapshot);
  void AddToRewrite(std::string_view record);

  // After a failed sync nothing is known about the file, and Sync fails until it is rewritten.
  [[nodiscard]] bool needs_rewrite() const { return needs_rewrite_; }
  [[nodiscard]] uint64_t file_bytes() const { return file_bytes_; }
  [[nodiscard]] size_t buffered_bytes();

 private:
  [[nodiscard]] Status Replay(uint64_t size, const std::function<void(std::string_view)>& replay);
  [[nodiscard]] Status WriteReplacement(const std::function<bool()>& snapshot);

  Disk& disk_;
  const std::string directory_;
  const std::string path_;
  bool suspect_ = false;
  std::atomic<bool> needs_rewrite_ = false;
  std::atomic<uint64_t> file_bytes_ = 0;  // Changed under write_mutex_.

  // In lock order.
  std::mutex rewrite_mutex_;
  std::mutex sync_mutex_;
  uint64_t synced_bytes_ = 0;
  std::mutex write_mutex_;
  std::unique_ptr<File> file_;  // Replaced under both sync_mutex_ and write_mutex_.
  std::string writing_;
  std::mutex buffer_mutex_;
  std::string buffer_;
  std::string rewrite_buffer_;
  bool rewriting_ = false;
};

}  // namespace pcache::worker
