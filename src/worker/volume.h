#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/periodic.h"
#include "rpc/channel.h"
#include "worker/catalog.h"
#include "worker/drive.h"
#include "worker/journal.h"
#include "worker/pins.h"
#include "worker/stream_reader.h"
#include "worker/worker.h"

namespace pcache::worker {

// How a read bears on eviction.
enum class Use : uint8_t {
  kOpening,     // The first read of an open file.
  kContinuing,  // A later one.
  kUpload,      // Says nothing about popularity.
  kBackground,  // A scrub or a copy, which leaves no trace.
};

// One cache directory: its blobs, their index, and the cap on both. Thread-safe. Its one mutex is
// never held over I/O, so a hung disk stops only the threads that are inside it.
class Volume {
 public:
  struct Hit {
    size_t bytes = 0;
    bool hot = false;           // Used often enough to deserve the memory tier.
    bool window_moved = false;  // There may be room for more read-ahead now.
  };
  struct Wanted {
    BlobId id;
    uint64_t offset = 0;
    ByteBuffer out;
    Hit hit;  // Has all of the bytes, or none.
  };
  struct Holding {
    uint64_t length = 0;
    uint64_t present_bytes = 0;
    bool dirty = false;
    bool damaged = false;
    bool spare = false;    // Some of it is. Only Stat says.
    uint32_t used_at = 0;  // Only Stat says.
  };
  struct DirtyBlob {
    BlobId id;
    LeaseId lease = 0;
    bool damaged = false;
    uint64_t length = 0;
    bool set_aside = false;
  };
  struct Loan {
    BlobId id;
    DataFilePtr file;
    UniqueFd descriptor;
    bool hot = false;
  };
  struct Location {
    std::string path;
    uint64_t offset = 0;
  };
  struct Usage {
    uint64_t capacity_bytes = 0;
    uint64_t used_bytes = 0;
    uint64_t dirty_bytes = 0;
    uint64_t pinned_bytes = 0;
    uint64_t blobs = 0;
    uint64_t evicted_bytes = 0;
    uint64_t corrupt_blocks = 0;
  };

  // The references must outlive the volume.
  Volume(const Options& options, Disk& disk, PageCache& page_cache, Pins& pins,
         std::string directory, size_t max_open_files);
  ~Volume();
  Volume(const Volume&) = delete;
  Volume& operator=(const Volume&) = delete;

  // Locks the directory and rebuilds the index. After a power failure, cuts each dirty blob back to
  // the bytes that survived.
  [[nodiscard]] Status Recover();
  // Begins service, once the pins are loaded.
  void Start(uint64_t capacity_bytes, uint64_t memory_bytes);

  // Copies verified bytes from `offset`, up to the first gap or the end of the chunk: none on a
  // miss. Trouble with clean bytes is a miss; with dirty ones it is kCorrupt or kIo.
  [[nodiscard]] Result<Hit> Read(BlobId id, uint64_t offset, ByteBuffer out, Use use);
  // Fills those that have no hit yet and are all here, for a caller who checks the bytes. After any
  // trouble it leaves them to Read.
  void ReadUnchecked(std::span<Wanted> all);
  // Read without the copy, for a caller who checks the bytes: all of `range`, which lies within one
  // chunk, or none. It has to be whole blocks of a large clean blob, and in the page cache.
  [[nodiscard]] Hit FindExcerpt(BlobId id, ByteRange range, Use use, rpc::Excerpt& excerpt);
  // Counts a read that the memory tier served.
  Hit Touch(BlobId id, ByteRange range, Use use);
  // Checks the first chunk at or after `offset`, and deals with damage as Read does. Returns that
  // chunk's range, which is empty past the last; the blob then counts as verified.
  [[nodiscard]] Result<ByteRange> VerifyNext(BlobId id, uint64_t offset);
  [[nodiscard]] Status VerifyAll(BlobId id);

  // Keeps bytes of an object of `size`: all of a small one, or whole blocks of a large one.
  [[nodiscard]] Status Fill(BlobId id, uint64_t size, uint64_t offset, ByteView bytes,
                            Arrival arrival, Tenure tenure);
  // The first run of whole blocks in `range` of such an object that is absent; empty if none.
  [[nodiscard]] ByteRange FirstGap(BlobId id, uint64_t size, ByteRange range);
  // Treats what is present of `range` as if it had just been warmed.
  void Refresh(BlobId id, ByteRange range);
  // For the chunks in `range`, unless the blob is dirty, or would lose its pin.
  void SetTenure(BlobId id, ByteRange range, Tenure tenure);
  // Drops the spare chunks in `range`, unless the blob has been lent.
  void Shed(BlobId id, ByteRange range);
  [[nodiscard]] uint64_t RoomFor(Arrival arrival);
  // Notes reads that this volume could not serve, which age its contents.
  void Advance(uint64_t bytes);

  // These follow proto/worker.proto. Blobs that are elsewhere are skipped.
  [[nodiscard]] Status Append(BlobId id, uint64_t offset, ByteView bytes, LeaseId lease,
                              Duration patience);
  [[nodiscard]] Status Reopen(BlobId id, LeaseId lease, bool drop_damaged);
  [[nodiscard]] Status Flush(std::span<const BlobId> ids, bool durable, bool impatient);
  void Seal(std::span<const BlobId> ids);
  void Release(std::span<const BlobId> clean, std::span<const BlobId> dead);
  uint64_t Evict(std::span<const BlobId> ids);
  void UpdatePins(std::span<const BlobId> ids);
  [[nodiscard]] std::vector<DirtyBlob> ListDirty(BlobId after, size_t limit);
  [[nodiscard]] std::optional<DirtyBlob> FindDirty(BlobId id);

  // False for a whole blob that had better be read than lent: see PageCache.
  [[nodiscard]] bool SuitsMemory(BlobId id);
  // Fails with kNotCached, or with kWouldBlock if the blob only needs verifying first.
  [[nodiscard]] Result<Loan> Borrow(BlobId id, uint64_t size);
  void Return(const Loan& loan);
  // Where the blob is at this moment, for a reader who checks what it copies. Counts as a use.
  [[nodiscard]] std::optional<Location> Locate(BlobId id);
  // Whether a descriptor of the file is open that has a lock on that byte. Any doubt is a yes.
  [[nodiscard]] bool IsLocked(const DataFilePtr& file, uint64_t byte);

  [[nodiscard]] std::optional<Holding> Find(BlobId id);
  // Counts only the bytes in `range`, and first checks any that a power failure may have taken.
  [[nodiscard]] Result<Holding> Stat(BlobId id, ByteRange range);
  [[nodiscard]] std::vector<BlobId> PiecesOf(BlobId whole);
  // The first blob at or after `cursor`, which moves past it. No blob at the end.
  [[nodiscard]] BlobId NextBlob(size_t& cursor);

  [[nodiscard]] Usage usage();
  [[nodiscard]] Status Exercise() { return drive_.Exercise(); }
  [[nodiscard]] bool healthy() { return drive_.healthy(); }
  [[nodiscard]] std::string failure() { return drive_.failure(); }
  [[nodiscard]] const std::string& directory() const { return directory_; }

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct ReadPlan;
  struct AppendPlan;

  // volume.cc
  [[nodiscard]] DirtyBlob DescribeDirty(BlobId id, const DirtyState& state);
  [[nodiscard]] uint64_t UsedBytes() const;
  [[nodiscard]] Status MakeRoom(Lock& lock, uint64_t bytes);
  void CollectGarbage(Lock& lock);
  void PunchAbsentBlocks(const Garbage& garbage);
  void MeasureFreeSpace();
  void NoteFull(uint64_t wanted_bytes);
  [[nodiscard]] Status FlushJournal();
  [[nodiscard]] Status SyncJournal();
  [[nodiscard]] Status RewriteJournal();
  void CommitChanges(Lock& lock);
  void Upkeep();

  // volume_read.cc
  [[nodiscard]] static ReadPlan PlanRead(Blob& blob, ByteRange range);
  [[nodiscard]] Result<BlockMask> ReadBlocks(const ReadPlan& plan, ByteBuffer out);
  [[nodiscard]] Status NoteDamage(BlobId id, const ReadPlan& plan, BlockMask blocks);
  Hit CountRead(Blob& blob, ByteRange range, Use use);
  // Returns whether it is hot.
  bool CountWholeRead(Blob& blob);

  // volume_fill.cc
  [[nodiscard]] Result<Blob*> FindFillable(BlobId id, uint64_t size);
  [[nodiscard]] Status FillSmall(Lock& lock, BlobId id, ByteView bytes, Arrival arrival,
                                 Tenure tenure);
  [[nodiscard]] Status FillChunk(Lock& lock, BlobId id, uint64_t size, uint64_t offset,
                                 ByteView bytes, Arrival arrival, Tenure tenure);

  // volume_append.cc
  [[nodiscard]] Status AwaitTurn(Lock& lock, BlobId id);
  [[nodiscard]] Status AppendOnce(Lock& lock, BlobId id, uint64_t offset, ByteView bytes,
                                  LeaseId lease);
  [[nodiscard]] Status WriteAppend(Lock& lock, const AppendPlan& plan, ByteView bytes);
  [[nodiscard]] Status MoveToOwnFile(Lock& lock, BlobId id);
  [[nodiscard]] Status SyncBlobs(std::span<const BlobId> ids, bool checkpoint);
  [[nodiscard]] Status CommitJournal(bool durable);

  // volume_recovery.cc
  [[nodiscard]] Status RecoverFromPowerFailure();
  [[nodiscard]] Result<Prefix> SurvivingPrefix(Blob& blob);
  [[nodiscard]] Status TrimFiles();

  const Options& options_;
  Disk& disk_;
  PageCache& page_cache_;
  Pins& pins_;
  const std::string directory_;
  UniqueFd directory_lock_;
  Journal journal_;
  Drive drive_;
  StreamReader streams_{drive_, page_cache_};

  // Lock order: DataFile::content_mutex, this, then the mutexes inside the journal, drive and pins.
  std::mutex mutex_;
  std::condition_variable changed_;  // Space was freed, or an append finished.
  Catalog catalog_;
  uint64_t capacity_bytes_ = 0;
  uint64_t limit_bytes_ = 0;     // Less than the capacity if others have filled the disk.
  uint64_t reserved_bytes_ = 0;  // For writes in progress.
  uint64_t corrupt_blocks_ = 0;
  std::vector<BlobId> appending_;
  // Counts the releases of dirty blobs, and how many of them the journal has made durable.
  uint64_t releases_ = 0;
  uint64_t releases_synced_ = 0;

  // The upkeep thread's own.
  Instant last_checkpoint_ = Now();
  int upkeep_rounds_ = 0;
  std::optional<Periodic> upkeep_;
};

}  // namespace pcache::worker
