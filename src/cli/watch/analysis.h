#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "cli/watch/feed.h"
#include "proto/trace.pb.h"

namespace pcache::cli {

// What the requests of an access log add up to. Reads are counted in the cache's own chunks.
class Analysis {
 public:
  struct Summary {
    uint64_t requests = 0;
    uint64_t missing_names = 0;
    uint64_t reads = 0;
    uint64_t read_bytes = 0;
    uint64_t random_reads = 0;
    uint64_t random_bytes = 0;
    uint64_t writes = 0;
    uint64_t written_bytes = 0;
    uint64_t files = 0;  // That were read.
    uint64_t median_file_bytes = 0;
    uint64_t working_set_bytes = 0;
    Duration span{};
    HopTotals time;
  };

  // Fails with kTooLarge past what it has memory for.
  [[nodiscard]] Status Add(const pb::TraceEvent& event);
  [[nodiscard]] Summary Summarise() const;
  // Of the bytes, from an empty cache of that size that evicts as a worker does.
  [[nodiscard]] double HitRatioAt(uint64_t cache_bytes) const;

 private:
  struct File {
    uint64_t size = 0;
    uint64_t next_offset = 0;
    size_t last_access = SIZE_MAX;  // Since it was last opened.
    bool just_opened = false;
    std::unordered_map<uint64_t, uint32_t>
        chunks;  // Their numbers in the log, by their place in it.
  };
  // Reads of one chunk that follow one another are one access.
  struct Access {
    uint32_t chunk = 0;
    uint32_t bytes = 0;
  };

  Status AddRead(File& file, ByteRange range);

  Summary summary_;
  int64_t first_ns_ = INT64_MAX;
  int64_t last_ns_ = 0;
  std::unordered_map<std::string, File> files_;
  std::vector<uint32_t> chunk_bytes_;
  std::vector<Access> accesses_;
};

// "whole small files", say.
[[nodiscard]] std::string_view PatternOf(const Analysis::Summary& summary);
// What to change, most useful first. `cache_bytes` is 0 if it is not known.
[[nodiscard]] std::vector<std::string> AdviceFor(const Analysis::Summary& summary,
                                                 uint64_t cache_bytes);

}  // namespace pcache::cli
