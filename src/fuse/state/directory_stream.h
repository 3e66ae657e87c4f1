#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"
#include "client/types.h"
#include "proto/estate.pb.h"

namespace pcache::fuse {

// Turns the client's paging by name into the numeric offsets of readdir. An offset means "after
// that entry" for as long as the stream lives, whatever is created or removed meanwhile, because
// numbers are never given out twice. Only for the distant past, whose names are not kept, is it a
// count from the start of a page. Not thread-safe.
class DirectoryStream {
 public:
  // Offsets below this are left for "." and "..".
  static constexpr uint64_t kStart = 2;

  using Fetch = std::function<Result<client::DirectoryPage>(const std::string& after)>;

  struct Run {
    std::span<const client::Node> nodes;  // Empty only at the end. Valid until the next call.
    uint64_t offset = 0;                  // nodes[i] is followed by offset + i + 1.
  };

  // Some of the entries that follow `offset`.
  [[nodiscard]] Result<Run> Read(uint64_t offset, const Fetch& fetch);

  // Where a reply of the first `count` nodes of the latest Read leaves the stream.
  void Describe(uint64_t asked_offset, const Run& run, size_t count, pb::DirectoryNote& note) const;
  // For a new stream. Only the offsets of that reply stay exact.
  void Inherit(const pb::DirectoryNote& note);

  // Forgets every offset, so that reading from kStart sees the directory afresh.
  void Rewind() { *this = {}; }

 private:
  // Covers the offsets from `offset`, before its first entry, to `offset + count`.
  struct Page {
    uint64_t offset = 0;
    size_t count = 0;
    std::string after;
    std::vector<std::string> names;  // Only for recent pages.
  };

  Status Load(std::string after, const Fetch& fetch);
  // Returns the index into current_ that `offset` stands for.
  Result<size_t> Seek(uint64_t offset, const Fetch& fetch);

  std::vector<Page> pages_;
  client::DirectoryPage current_;  // The last of pages_.
};

}  // namespace pcache::fuse
