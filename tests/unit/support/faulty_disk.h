#pragma once

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <sstream>
#include <string>

#include "worker/disk.h"

namespace pcache::testing {

// A disk over real files that fails, hangs and loses power on command. Pass it as
// worker::Options::disk. Thread-safe.
//
//   disk.CutPower();  // From here on every call fails, so stopping the worker saves nothing.
//   worker.reset();
//   disk.Reboot();    // Drops unsynced writes, and changes the boot id.
//
// For a SIGKILL, which keeps every write and the boot id, call Resume() in place of Reboot().
class FaultyDisk final : public worker::Disk {
 public:
  enum class Fault : uint8_t {
    kNone,
    kErrors,     // Every call fails with kIo.
    kHang,       // Every call blocks until the fault is changed.
    kFull,       // Writes fail with kNoSpace, and no free space is reported.
    kSyncErrors  // Only syncs fail.
  };

  explicit FaultyDisk(uint64_t seed = 1) : random_(seed) {}

  // Applies to the paths that start with `prefix`, and replaces the previous fault.
  void SetFault(Fault fault, std::string prefix = "") {
    const std::scoped_lock lock(mutex_);
    fault_ = fault;
    fault_prefix_ = std::move(prefix);
    changed_.notify_all();
  }

  // Cuts the power now, or in the midst of things, after that many more changes to the disk.
  void CutPower(uint64_t after_changes = 0) {
    const std::scoped_lock lock(mutex_);
    changes_left_ = after_changes;
  }

  void Resume() {
    const std::scoped_lock lock(mutex_);
    changes_left_.reset();
  }

  // Each unsynced page, file size, new name and rename is lost with probability `loss`, whatever
  // their order. Nothing may be using the disk.
  void Reboot(double loss = 1.0) {
    const std::scoped_lock lock(mutex_);
    std::bernoulli_distribution lost(loss);
    for (const auto& [path, unsynced] : files_) Revert(path, *unsynced, lost);
    for (const auto& [path, old] : replaced_) {
      if (!lost(random_)) continue;
      std::ofstream(path, std::ios::binary) << old.contents;
      Revert(path, old.unsynced, lost);
    }
    for (const std::string& path : new_names_) {
      if (lost(random_)) std::filesystem::remove(path);
    }
    files_.clear();
    replaced_.clear();
    new_names_.clear();
    changes_left_.reset();
    boot_id_ = random_() | 1;
  }

  // How many calls met a fault.
  [[nodiscard]] uint64_t faults_fired() {
    const std::scoped_lock lock(mutex_);
    return faults_fired_;
  }

  Result<std::unique_ptr<worker::File>> Open(const std::string& path, Create create) override {
    const Guard lock = PCACHE_TRY(Enter(path, Call::kLook));
    const bool existed = std::filesystem::exists(path);
    const auto real = PCACHE_TRY(Disk::Open(path, create));
    if (!existed) new_names_.insert(path);
    auto& unsynced = files_[path];
    if (!unsynced) unsynced = std::make_shared<Unsynced>();
    return std::make_unique<FaultyFile>(std::move(*real), *this, unsynced);
  }

  Result<UniqueFd> OpenReadOnly(const std::string& path) override {
    const Guard lock = PCACHE_TRY(Enter(path, Call::kLook));
    return Disk::OpenReadOnly(path);
  }

  Status Remove(const std::string& path) override {
    const Guard lock = PCACHE_TRY(Enter(path, Call::kChange));
    files_.erase(path);
    replaced_.erase(path);
    new_names_.erase(path);
    return Disk::Remove(path);
  }

  Status Rename(const std::string& from, const std::string& to) override {
    const Guard lock = PCACHE_TRY(Enter(to, Call::kChange));
    if (!std::filesystem::exists(to)) {
      new_names_.insert(to);
    } else if (!replaced_.contains(to)) {
      std::ostringstream contents;
      contents << std::ifstream(to, std::ios::binary).rdbuf();
      replaced_[to] = {contents.str(), files_.contains(to) ? *files_[to] : Unsynced()};
    }
    files_.erase(to);
    if (auto entry = files_.extract(from)) files_[to] = entry.mapped();
    new_names_.erase(from);
    return Disk::Rename(from, to);
  }

  Status SyncDirectory(const std::string& path) override {
    const Guard lock = PCACHE_TRY(Enter(path, Call::kSync));
    const auto inside = [&](const std::string& name) {
      return name.substr(0, name.rfind('/')) == path;
    };
    std::erase_if(new_names_, inside);
    std::erase_if(replaced_, [&](const auto& entry) { return inside(entry.first); });
    return {};
  }

  Result<Space> Measure(const std::string& path) override {
    const Guard lock = PCACHE_TRY(Enter(path, Call::kLook));
    Space space = PCACHE_TRY(Disk::Measure(path));
    if (FaultOf(path) == Fault::kFull) space.free_bytes = 0;
    return space;
  }

  Status ReadTogether(std::span<const worker::File::Pages> all) override {
    if (!has_ring) return Fail(Code::kUnsupported, "there is no io_uring");
    PCACHE_TRY(Enter(all.front().file->path(), Call::kLook));
    for (const worker::File::Pages& pages : all)
      PCACHE_TRY(CheckSectors({pages.offset, pages.needed}));
    return Disk::ReadTogether(all);
  }

  worker::Memory MeasureMemory() override { return {memory_bytes, free_memory_bytes}; }

  // No file can be read at this offset, until one is written there.
  std::atomic<uint64_t> bad_byte = UINT64_MAX;
  std::atomic<bool> has_ring = true;
  std::atomic<uint64_t> memory_bytes = 64 * kGiB;
  std::atomic<uint64_t> free_memory_bytes = 32 * kGiB;

  uint64_t BootId() override {
    const std::scoped_lock lock(mutex_);
    return boot_id_;
  }

 private:
  using Guard = std::unique_lock<std::mutex>;
  enum class Call : uint8_t { kLook, kChange, kWrite, kSync };
  static constexpr uint64_t kPage = 4096;

  // What a file held when it was last synced, where that has changed.
  struct Unsynced {
    std::optional<uint64_t> size;
    std::map<uint64_t, std::string> pages;
  };
  struct Replaced {
    std::string contents;
    Unsynced unsynced;
  };

  class FaultyFile final : public worker::File {
   public:
    FaultyFile(File&& real, FaultyDisk& disk, std::shared_ptr<Unsynced> unsynced)
        : File(std::move(real)), disk_(disk), unsynced_(std::move(unsynced)) {}

    Status Read(uint64_t offset, std::span<const ByteBuffer> parts, Wait wait) override {
      // A kernel that may not wait for a hung device says so.
      if (wait == Wait::kNo && disk_.Hangs(path())) return Fail(Code::kWouldBlock, "would block");
      PCACHE_TRY(disk_.Enter(path(), Call::kLook));
      uint64_t length = 0;
      for (const ByteBuffer part : parts) length += part.size();
      PCACHE_TRY(disk_.CheckSectors({offset, length}));
      return File::Read(offset, parts, wait);
    }
    // Faults are staged in the reads, which an excerpt would go round.
    bool IsAllInMemory(ByteRange /*range*/) override { return false; }
    Status ReadPages(const Pages& pages) override {
      PCACHE_TRY(disk_.Enter(path(), Call::kLook));
      PCACHE_TRY(disk_.CheckSectors({pages.offset, pages.needed}));
      return File::ReadPages(pages);
    }
    Status Write(uint64_t offset, ByteView bytes) override {
      const Guard lock = PCACHE_TRY(disk_.Enter(path(), Call::kWrite));
      PCACHE_TRY(Remember(offset, offset + bytes.size()));
      if (!disk_.CheckSectors({offset, bytes.size()})) disk_.bad_byte = UINT64_MAX;
      return File::Write(offset, bytes);
    }
    Status Punch(ByteRange range) override {
      const Guard lock = PCACHE_TRY(disk_.Enter(path(), Call::kChange));
      PCACHE_TRY(Remember(range.offset, range.end()));
      return File::Punch(range);
    }
    Status Truncate(uint64_t size) override {
      const Guard lock = PCACHE_TRY(disk_.Enter(path(), Call::kChange));
      PCACHE_TRY(Remember(size, PCACHE_TRY(File::Measure()).size));
      return File::Truncate(size);
    }
    Status Sync() override {
      const Guard lock = PCACHE_TRY(disk_.Enter(path(), Call::kSync));
      *unsynced_ = {};
      return {};
    }
    void StartWriteback(ByteRange /*range*/) override {}

   private:
    Status Remember(uint64_t begin, uint64_t end) {
      const uint64_t size = PCACHE_TRY(File::Measure()).size;
      if (!unsynced_->size) unsynced_->size = size;
      for (uint64_t page = RoundDown(begin, kPage); page < end; page += kPage) {
        const auto [entry, added] = unsynced_->pages.try_emplace(page);
        if (!added || page >= size) continue;
        entry->second.resize(std::min(kPage, size - page));
        const ByteBuffer buffer = AsBuffer(entry->second);
        PCACHE_TRY(File::Read(page, {&buffer, 1}, Wait::kYes));
      }
      return {};
    }

    FaultyDisk& disk_;
    std::shared_ptr<Unsynced> unsynced_;
  };

  [[nodiscard]] Fault FaultOf(const std::string& path) const {
    return path.starts_with(fault_prefix_) ? fault_ : Fault::kNone;
  }

  [[nodiscard]] Status CheckSectors(ByteRange range) const {
    if (bad_byte < range.offset || bad_byte >= range.end()) return {};
    return FailErrno(EIO, "injected bad sector");
  }

  bool Hangs(const std::string& path) {
    const std::scoped_lock lock(mutex_);
    return FaultOf(path) == Fault::kHang;
  }

  Result<Guard> Enter(const std::string& path, Call call) {
    Guard lock(mutex_);
    if (FaultOf(path) == Fault::kHang) ++faults_fired_;
    changed_.wait(lock, [&] { return FaultOf(path) != Fault::kHang; });
    const Fault fault = FaultOf(path);
    const bool full = fault == Fault::kFull && call == Call::kWrite;
    if (full || changes_left_ == 0 || fault == Fault::kErrors ||
        (fault == Fault::kSyncErrors && call == Call::kSync)) {
      ++faults_fired_;
      return FailErrno(full ? ENOSPC : EIO, "injected fault in " + path);
    }
    if (changes_left_ && call != Call::kLook) --*changes_left_;
    return lock;
  }

  void Revert(const std::string& path, const Unsynced& unsynced,
              std::bernoulli_distribution& lost) {
    if (!unsynced.size || !std::filesystem::exists(path)) return;
    const uint64_t size = lost(random_) ? *unsynced.size : std::filesystem::file_size(path);
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    for (auto [offset, page] : unsynced.pages) {
      if (!lost(random_)) continue;
      page.resize(kPage);
      file.seekp(static_cast<std::streamoff>(offset)) << page;
    }
    file.close();
    std::filesystem::resize_file(path, size);
  }

  std::mutex mutex_;  // Guards everything, and is held across each change to a file.
  std::condition_variable changed_;
  std::mt19937_64 random_;
  uint64_t boot_id_ = 1;
  Fault fault_ = Fault::kNone;
  std::string fault_prefix_;
  uint64_t faults_fired_ = 0;
  std::optional<uint64_t> changes_left_;
  std::map<std::string, std::shared_ptr<Unsynced>> files_;
  std::map<std::string, Replaced> replaced_;
  std::set<std::string> new_names_;
};

}  // namespace pcache::testing
