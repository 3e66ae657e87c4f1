#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/ids.h"
#include "worker/journal.h"

namespace pcache::worker {

// Which blobs each owner keeps from eviction, whether or not they are cached. Thread-safe.
class Pins {
 public:
  Pins(Disk& disk, uint64_t memory_bytes) : disk_(disk), memory_bytes_(memory_bytes) {}

  // Gathers the pins from all the directories, and keeps them in the first from now on.
  [[nodiscard]] Status Open(std::span<const std::string> directories);

  // Replaces the owner's blobs; owner 0 with none unpins everything. Returns the blobs whose state
  // may have changed. Fails with kNoSpace past the memory budget.
  [[nodiscard]] Result<std::vector<BlobId>> Set(Ino owner, std::vector<BlobId> ids);
  // Makes the changes survive this process.
  [[nodiscard]] Status Flush() { return journal_->Flush(); }
  // Makes them survive a power failure, and compacts the file if it has grown.
  [[nodiscard]] Status Checkpoint();

  [[nodiscard]] bool Contains(BlobId id);

 private:
  void Replay(std::string_view record);
  void Unpin(Ino owner, std::vector<BlobId>& changed);
  void Pin(Ino owner, BlobId id);
  [[nodiscard]] Status Rewrite();

  Disk& disk_;
  const uint64_t memory_bytes_;
  std::unique_ptr<Journal> journal_;

  std::mutex mutex_;  // Guards what follows. Taken after a volume's mutex.
  std::map<Ino, std::vector<BlobId>> owners_;
  std::unordered_map<BlobId, uint32_t> counts_;
  uint64_t total_ = 0;
};

}  // namespace pcache::worker
