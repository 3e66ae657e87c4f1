#include <fcntl.h>

#include "worker/memory.h"
#include "worker/rig.h"

namespace pcache::worker {
namespace {

// A worker whose memory is full, and whose cache is only on the disk.
struct DiskReads : WorkerRig {
  DiskReads() {
    disk.memory_bytes = 16 * kMiB;
    disk.free_memory_bytes = 0;
    options.disk_patience = 2s;
  }

  pb::Blob Cached(const std::string& key, size_t size) {
    if (!worker) Boot();
    pb::Blob blob = Object(key, size);
    Must(Fetch(pb::FetchBlobsRequest::WARM, {blob}));
    DropPages();
    return blob;
  }

  [[nodiscard]] std::filesystem::directory_iterator DataFiles() const {
    return std::filesystem::directory_iterator(options.cache_directories.front() + "/pcache.data");
  }

  void DropPages() const {
    for (const auto& entry : DataFiles()) {
      const UniqueFd file(open(entry.path().c_str(), O_RDONLY));
      fdatasync(file.get());
      posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
    }
  }

  [[nodiscard]] uint64_t BytesInMemory() const {
    uint64_t bytes = 0;
    for (const auto& entry : DataFiles()) {
      const auto file = Must(Disk().Open(entry.path(), Disk::Create::kNo));
      for (uint64_t at = 0, end = entry.file_size(); at < end; at += 4096)
        bytes += file->IsInMemory(at) ? 4096 : 0;
    }
    return bytes;
  }

  Status BorrowFromMemory(const pb::Blob& blob) {
    pb::BorrowBlobRequest request;
    request.set_id(blob.id());
    request.set_size(blob.size());
    request.set_from_memory(true);
    PCACHE_TRY(calls->Call(rpc::kBorrowBlob, request));
    return {};
  }

  // Of ranges all over the blobs, which start and end anywhere.
  bool BatchIsRight(const std::vector<pb::Blob>& blobs, int count, bool unchecked = true) {
    pb::ReadBlobsRequest request;
    request.set_unchecked(unchecked);
    request.mutable_blobs()->Add(blobs.begin(), blobs.end());
    std::mt19937_64 dice(count);
    std::string expected;
    for (int i = 0; i < count; ++i) {
      const pb::Blob& blob = blobs[i % blobs.size()];
      pb::ReadBlobsRequest::Range& range = *request.add_ranges();
      range.set_blob(i % blobs.size());
      range.set_length(1 + (dice() % 20'000));
      const uint64_t last = blob.size() - range.length();
      range.set_offset(i < 4 ? last : dice() % last);
      expected += origin->Contents(blob.key()).substr(range.offset(), range.length());
    }
    std::string room(expected.size(), '\0');
    rpc::Payload payload{.reply = AsBuffer(room)};
    Must(calls->Call(rpc::kReadBlobs, request, payload));
    return room == expected;
  }
};

TEST_F(DiskReads, AStreamThatMemoryCannotHoldGoesPastThePageCache) {
  const pb::Blob blob = Cached("large", (20 * kMiB) + (200 * kKiB) + 3);
  for (int pass = 1; pass <= 3; ++pass) {
    EXPECT_TRUE(FailsWith(BorrowFromMemory(blob), Code::kWouldBlock));
    EXPECT_TRUE(ReadsRight(blob));
    EXPECT_EQ(Report().direct_bytes(), pass * blob.size());
  }
  EXPECT_EQ(BytesInMemory(), 0);
  EXPECT_TRUE(Borrow(blob));
}

TEST_F(DiskReads, ReadsThatStraddleChunksDoToo) {
  const pb::Blob blob = Cached("large", 20 * kMiB);
  const std::string_view expected = origin->Contents(blob.key());
  for (uint64_t offset = 0; offset < blob.size(); offset += kMiB - 48) {
    const std::string_view piece = expected.substr(offset, kMiB - 48);
    EXPECT_TRUE(Must(Read(blob, offset, piece.size())) == piece);
  }
  EXPECT_EQ(BytesInMemory(), 0);
}

TEST_F(DiskReads, FreeMemoryIsUsedButNotPromisedTwice) {
  disk.free_memory_bytes = 14 * kMiB;
  const pb::Blob first = Cached("first", 10 * kMiB);
  const pb::Blob second = Cached("second", 10 * kMiB);
  EXPECT_TRUE(BorrowFromMemory(first));
  EXPECT_TRUE(FailsWith(BorrowFromMemory(second), Code::kWouldBlock));
  EXPECT_TRUE(ReadsRight(first));
  EXPECT_EQ(Report().direct_bytes(), 0);
}

TEST_F(DiskReads, WhatIsSoonReadAgainComesIntoMemory) {
  const pb::Blob blob = Cached("small", 4 * kMiB);
  EXPECT_TRUE(ReadsRight(blob));
  EXPECT_EQ(BytesInMemory(), 0);
  EXPECT_TRUE(ReadsRight(blob));
  EXPECT_EQ(BytesInMemory(), blob.size());
}

TEST_F(DiskReads, WhatWasReadAheadBeforeItsBytesCameIsNotTakenForDamage) {
  Boot();
  const pb::Blob blob = Object("sparse", 12 * kMiB);
  Must(Read(blob, 0, 2 * kMiB));
  Must(Read(blob, 11 * kMiB, kMiB));
  DropPages();
  Must(Read(blob, 0, kMiB));  // Which reads the holes ahead.
  Must(Fetch(pb::FetchBlobsRequest::WARM, {blob}));
  DropPages();
  EXPECT_TRUE(ReadsRight(blob));
  EXPECT_EQ(Report().corrupt_blocks(), 0);
}

TEST_F(DiskReads, DamageInAStreamIsMended) {
  const pb::Blob blob = Cached("large", 12 * kMiB);
  FlipByteInEveryDataFile(5 * kMiB);
  DropPages();
  EXPECT_TRUE(ReadsRight(blob));
  EXPECT_EQ(Report().corrupt_blocks(), 1);
}

TEST_F(DiskReads, BatchesAreRightWithAndWithoutARing) {
  const std::vector blobs = {Cached("a", (20 * kMiB) + 1), Cached("b", (30 * kMiB) + 4095),
                             Cached("c", 300'001)};
  for (const bool ring : {false, true}) {
    disk.has_ring = ring;
    DropPages();
    const uint64_t before = Report().direct_bytes();
    EXPECT_TRUE(BatchIsRight(blobs, 1200));
    EXPECT_GT(Report().direct_bytes(), before + (6 * kMiB));
    EXPECT_EQ(Report().ring_bytes() > 0, ring);
    EXPECT_LT(BytesInMemory(), kMiB);
  }
}

TEST_F(DiskReads, ABatchFetchesWhatIsMissingAndOutlastsAFailingDisk) {
  const std::vector blobs = {Cached("here", 10 * kMiB), Object("absent", 3 * kMiB)};
  EXPECT_TRUE(BatchIsRight(blobs, 50));
  for (const Fault fault : {Fault::kHang, Fault::kErrors}) {
    disk.SetFault(Fault::kNone);
    ASSERT_TRUE(Eventually([&] { return Report().disks(0).failure().empty(); }));
    DropPages();
    const uint64_t fired = disk.faults_fired();
    disk.SetFault(fault, options.cache_directories.front() + "/pcache.data");
    EXPECT_TRUE(BatchIsRight({blobs[0]}, 50));
    EXPECT_TRUE(ReadsRight(blobs[0]));
    EXPECT_GT(disk.faults_fired(), fired);
  }
}

TEST_F(DiskReads, OneBadSectorCostsSomeBlocksAndNotTheDisk) {
  const pb::Blob blob = Cached("pack", 20 * kMiB);
  disk.bad_byte = (5 * kMiB) + 1;
  pb::ReadBlobsRequest request;
  request.set_unchecked(true);
  *request.add_blobs() = blob;
  request.add_ranges()->set_offset(5 * kMiB);
  request.mutable_ranges(0)->set_length(kMiB);
  std::string room(kMiB, '\0');
  rpc::Payload payload{.reply = AsBuffer(room)};
  Must(calls->Call(rpc::kReadBlobs, request, payload));
  EXPECT_TRUE(room == origin->Contents("pack").substr(5 * kMiB, kMiB));
  // A disk that is set aside blames no blocks.
  EXPECT_GT(Report().corrupt_blocks(), 0);
  EXPECT_EQ(disk.bad_byte, UINT64_MAX);
}

TEST_F(DiskReads, OnlyAnUncheckedBatchCanReturnDamage) {
  const pb::Blob blob = Cached("pack", 2 * kMiB);
  FlipByteInEveryDataFile((2 * kMiB) - 1);
  EXPECT_FALSE(BatchIsRight({blob}, 10));
  EXPECT_TRUE(BatchIsRight({blob}, 10, /*unchecked=*/false));
  EXPECT_TRUE(BatchIsRight({blob}, 10));
}

TEST_F(DiskReads, IdleFilesAreClosed) {
  const auto open_files = [&] {
    std::error_code gone;
    return std::ranges::count_if(
        std::filesystem::directory_iterator("/proc/self/fd"), [&](const auto& entry) {
          return std::filesystem::read_symlink(entry, gone).native().contains("pcache.data/0");
        });
  };
  options.idle_file_limit = 500ms;
  const pb::Blob blob = Cached("large", 4 * kMiB);
  for (int use = 0; use < 2; ++use) {
    EXPECT_TRUE(Eventually([&] { return ReadsRight(blob) && open_files() > 0; }));
    EXPECT_TRUE(Eventually([&] { return open_files() == 0; }));
  }
}

TEST(Memory, IsThatOfTheTightestCgroup) {
  const TempDir root;
  const auto write = [&](const std::string& path, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path(root.path() + path).parent_path());
    std::ofstream(root.path() + path) << text << '\n';
  };
  write("/proc/self/cgroup", "0::/pod/container");
  write("/sys/fs/cgroup/pod/container/memory.max", "max");
  write("/sys/fs/cgroup/pod/memory.max", "5000");
  write("/sys/fs/cgroup/pod/memory.current", "1000");
  EXPECT_EQ(MeasureMemory(root.path()).total_bytes, 5000);
  EXPECT_EQ(MeasureMemory(root.path()).free_bytes, 4000);

  write("/proc/self/cgroup", "5:cpu:/\n4:memory:/of/the/host");
  write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "300");
  write("/sys/fs/cgroup/memory/memory.usage_in_bytes", "301");
  EXPECT_EQ(MeasureMemory(root.path()).total_bytes, 300);
  EXPECT_EQ(MeasureMemory(root.path()).free_bytes, 0);
}

}  // namespace
}  // namespace pcache::worker
