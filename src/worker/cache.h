#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <vector>

#include "base/thread_pool.h"
#include "proto/trace.pb.h"
#include "proto/worker.pb.h"
#include "worker/pins.h"
#include "worker/scrubber.h"
#include "worker/volume.h"

namespace pcache::worker {

// All of a worker's volumes as one. A blob lives on one disk, and the memory tier has copies of the
// hot chunks. The calls follow proto/worker.proto. Thread-safe.
class Cache {
 public:
  struct Lent {
    uint64_t loan = 0;
    UniqueFd descriptor;
  };

  // `options` and `disk` must outlive the cache.
  Cache(const Options& options, Disk& disk);
  [[nodiscard]] Status Open();

  // As Volume::Read.
  [[nodiscard]] Result<Volume::Hit> Read(BlobId id, uint64_t offset, ByteBuffer out, Use use);
  // As Volume::FindExcerpt.
  [[nodiscard]] Volume::Hit FindExcerpt(BlobId id, ByteRange range, Use use, rpc::Excerpt& excerpt);
  // As Volume::ReadUnchecked.
  void ReadUnchecked(std::span<Volume::Wanted> all);
  // The disk that has the blob, or should get it; null if all are set aside.
  [[nodiscard]] Volume* HomeOf(BlobId id);
  // Whether a disk that works has all of it.
  [[nodiscard]] bool HasWhole(BlobId id, uint64_t size);
  // As Volume::Locate.
  [[nodiscard]] std::optional<Volume::Location> Locate(BlobId id);
  [[nodiscard]] const std::string& first_disk() { return disks().front().volume->directory(); }

  [[nodiscard]] Status Append(BlobId id, uint64_t offset, ByteView bytes, LeaseId lease,
                              bool impatient);
  [[nodiscard]] Status Reopen(BlobId id, LeaseId lease, bool drop_damaged);
  [[nodiscard]] Status Flush(std::span<const BlobId> ids, bool durable, bool impatient);
  void Seal(std::span<const BlobId> ids);
  void Release(std::span<const BlobId> clean, std::span<const BlobId> dead);
  uint64_t Evict(std::span<const BlobId> ids);
  [[nodiscard]] Status Pin(Ino owner, std::vector<BlobId> ids);
  // `access_key` is the caller's, if it has one. A key may return only its own loans.
  [[nodiscard]] Result<Lent> Borrow(BlobId id, const pb::BorrowBlobRequest& request,
                                    std::string_view access_key);
  [[nodiscard]] Status Return(uint64_t loan, std::string_view access_key);
  // Ends the loans whose descriptors are all closed, as they are when a borrower has died.
  void ReclaimLoans();

  // The pieces of a written blob that are here.
  [[nodiscard]] std::vector<BlobId> PiecesOf(BlobId whole);

  [[nodiscard]] Result<pb::StatBlobsReply::State> Stat(BlobId id, ByteRange range);
  [[nodiscard]] std::vector<Volume::DirtyBlob> ListDirty(BlobId after, size_t limit);
  [[nodiscard]] std::optional<Volume::DirtyBlob> FindDirty(BlobId id);
  // Fills in everything but the counts of reads and fetches.
  [[nodiscard]] pb::WorkerStatus Describe();
  [[nodiscard]] pb::Probes ProbeDisks();

 private:
  struct Member {
    std::unique_ptr<Volume> volume;
    Disk::Space space;
    uint64_t capacity_bytes = 0;
    std::unique_ptr<Scrubber> scrubber;
  };

  struct Debt {
    Volume* volume = nullptr;
    Volume::Loan loan;
    std::string access_key;
    bool locked =
        false;  // Its descriptor has a lock on the byte whose offset is the loan's number.
  };

  [[nodiscard]] Status AddVolume(const std::string& directory);
  [[nodiscard]] Status DivideCapacity();
  [[nodiscard]] std::span<Member> disks() { return std::span(members_).subspan(memory_count_); }
  [[nodiscard]] Volume* MemoryFor(BlobId id);
  [[nodiscard]] Volume* DiskForWriting(BlobId id);
  template <typename ReadFrom>
  Result<Volume::Hit> ReadFromTiers(BlobId id, uint64_t offset, Use use, const ReadFrom& read_from);
  void NoteDiskHit(Volume& disk, BlobId id, uint64_t offset, const Volume::Hit& hit);
  void Promote(Volume& from, Volume& to, BlobId id, ByteRange range);

  const Options& options_;
  Disk& disk_;
  PageCache page_cache_;
  Pins pins_;
  Pins no_pins_;                 // For the memory tier: a pin holds the copy on disk.
  std::vector<Member> members_;  // The memory tier first.
  size_t memory_count_ = 0;

  std::mutex mutex_;  // Guards the next three.
  std::unordered_map<uint64_t, Debt> loans_;
  uint64_t next_loan_;
  std::set<std::pair<BlobId, uint64_t>> promoting_;  // By offset.

  ThreadPool promoter_;
  std::optional<Periodic> pin_keeper_;
};

}  // namespace pcache::worker
