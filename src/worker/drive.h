#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "base/clock.h"
#include "base/lru_cache.h"
#include "base/thread_pool.h"
#include "base/trace.h"
#include "rpc/payload_pool.h"
#include "worker/data_file.h"
#include "worker/disk.h"

namespace pcache::worker {

// The data files of one cache directory, and the health of the disk under them. Keeps a bounded
// number open. A disk that keeps failing or stops answering is set aside until it passes a probe;
// calls still reach it, so callers who have a choice ask healthy() first. Thread-safe.
class Drive {
 public:
  struct Call;

  Drive(Disk& disk, std::string directory, size_t max_open_files, uint64_t buffer_bytes,
        Duration patience);

  // Never blocks on a hung disk: what the page cache lacks is read by another thread, which the
  // caller leaves behind after `patience`. Fails with kCorrupt if the file is short or gone.
  [[nodiscard]] Status Read(DataFile& file, uint64_t offset, std::span<const ByteBuffer> parts,
                            Duration patience);
  // The first write creates the file.
  [[nodiscard]] Status Write(DataFile& file, uint64_t offset, ByteView bytes);
  // Covers the contents and the name.
  [[nodiscard]] Status Sync(DataFile& file);
  // Returns at once.
  void StartWriteback(DataFile& file, ByteRange range);
  // Writes, syncs and reads one block, for whoever wants to time that.
  [[nodiscard]] Status Exercise();
  [[nodiscard]] Status Punch(DataFile& file, ByteRange range);
  [[nodiscard]] Status Truncate(DataFile& file, uint64_t size);
  [[nodiscard]] Result<File::Usage> Measure(DataFile& file);
  [[nodiscard]] Status Remove(DataFile& file);
  [[nodiscard]] Result<UniqueFd> OpenReadOnly(const DataFile& file);

  // Runs `work` on another thread, and sets the disk aside if it takes longer than `patience`.
  // `work` may outlive the call, so it must own what it uses.
  [[nodiscard]] Status RunDetached(Duration patience, std::function<Status()> work);
  // The same in two steps, for reads that are made again by Read if they fail. So only their
  // silence counts against the disk.
  [[nodiscard]] Result<std::shared_ptr<Call>> Detach(std::function<Status()> work);
  [[nodiscard]] Status Await(Call& call, Duration patience);
  // The first two may give null, for a file that is not among those kept open. The last may block.
  [[nodiscard]] Result<std::shared_ptr<File>> OpenWithin(DataFile& file, Duration patience);
  [[nodiscard]] std::shared_ptr<File> FindOpen(const DataFile& file);
  [[nodiscard]] Result<std::shared_ptr<File>> Open(DataFile& file);
  // Runs `work`, counting its failure or its silence against the disk.
  template <typename Work>
  [[nodiscard]] Status Watched(const Work& work) {
    const Calls::Entry call(calls_);
    return Noted(work());
  }
  // The same for a sync, whose silence counts much later: it may take long on a healthy disk.
  template <typename Work>
  [[nodiscard]] Status WatchedSync(const Work& work) {
    const Calls::Entry call(syncs_);
    return Noted(work());
  }

  // Closes the files that have lain unused for that long, and frees idle buffers.
  void ReleaseIdle(Duration limit);

  [[nodiscard]] bool healthy();
  // Whether calls are stuck in it now. Never blocks.
  [[nodiscard]] bool hung() const;
  // Why the disk is set aside; empty if it is not.
  [[nodiscard]] std::string failure();
  // Writes, reads and punches a scratch file, and takes the disk back if all of that works.
  [[nodiscard]] Status Probe();

  // For reads past the page cache. Apart, so that reading ahead never keeps a reader waiting.
  [[nodiscard]] rpc::PayloadPool& demand_buffers() { return demand_buffers_; }
  [[nodiscard]] rpc::PayloadPool& ahead_buffers() { return ahead_buffers_; }
  [[nodiscard]] Disk& disk() const { return disk_; }
  [[nodiscard]] const std::string& directory() const { return directory_; }
  [[nodiscard]] std::string PathOf(const DataFile& file) const;

 private:
  struct KeptOpen {
    std::shared_ptr<File> file;
    Instant used_at;
  };

  // Those in progress. Others that finish prove nothing: they may never have reached the device.
  class Calls {
   public:
    class Entry {
     public:
      explicit Entry(Calls& calls);
      ~Entry();
      Entry(const Entry&) = delete;
      Entry& operator=(const Entry&) = delete;

     private:
      const InHop hop_{Hop::kDisk};
      Calls& calls_;
      std::list<Instant>::iterator place_;
    };

    [[nodiscard]] bool AnyOlderThan(Duration age) const { return oldest_.load() <= Now() - age; }

   private:
    std::mutex mutex_;
    std::list<Instant> began_;  // In order. Guarded by mutex_.
    std::atomic<Instant> oldest_ = Instant::max();
  };

  [[nodiscard]] Status ReadDetached(DataFile& file, uint64_t offset,
                                    std::span<const ByteBuffer> parts, Duration patience);
  [[nodiscard]] Status Noted(Status outcome);
  void SetAside(const std::string& reason);

  Disk& disk_;
  const std::string directory_;
  const Duration patience_;

  std::atomic<bool> set_aside_ = false;
  Calls calls_;
  Calls syncs_;

  std::mutex mutex_;  // Guards the next four. Never held over I/O.
  LruCache<uint64_t, KeptOpen> open_files_;
  std::string failure_;
  int recent_errors_ = 0;
  Instant last_error_;

  rpc::PayloadPool demand_buffers_;
  rpc::PayloadPool ahead_buffers_;
  ThreadPool helpers_;
};

}  // namespace pcache::worker
