#pragma once

#include <atomic>
#include <memory>

#include "base/estate.h"
#include "client/file.h"
#include "fuse/wire/protocol.h"

namespace pcache::fuse {

// The numbers are those of pb::FileNote::Mode.
enum class IoMode : uint8_t {
  kCached,       // Through the kernel's page cache; writes still reach us at once.
  kDirect,       // Around it, except for mappings.
  kPassthrough,  // The kernel reads the cache file itself.
};

// An open regular file. Only the atomics change once the kernel has it.
struct FileHandle {
  NodeId node = 0;
  Ino ino = 0;
  IoMode mode = IoMode::kCached;
  bool writable = false;
  uint64_t opened_version = 0;  // The data_version at the time of the open.
  // Opening it made the kernel drop the node's pages, and the node table has yet to be told.
  std::atomic<bool> emptied_cache = false;
  std::atomic<bool> written_since_flush = false;
  std::atomic<uint64_t> direct_reads = 0;
  std::atomic<uint64_t> direct_read_bytes = 0;

  Estate::Note note;  // Outlasts the file, whose end may commit writes.
  std::shared_ptr<client::File> file;
  // The bytes of `opened_version`, when reads can be answered straight from the cache file.
  std::unique_ptr<client::Descriptor> descriptor;
};

}  // namespace pcache::fuse
