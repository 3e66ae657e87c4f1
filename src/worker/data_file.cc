#include "worker/data_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "worker/layout.h"

namespace pcache::worker {

ByteRange SegmentSpace::Run::WholePages() const {
  const uint64_t first = RoundUp(begin, kPageBytes);
  const uint64_t last = RoundDown(end, kPageBytes);
  return {first, last > first ? last - first : 0};
}

uint32_t SegmentSpace::Allocate(uint64_t length) {
  const uint32_t offset = end_;
  end_ += static_cast<uint32_t>(length);
  live_bytes_ += static_cast<uint32_t>(length);
  return offset;
}

SegmentSpace::Freed SegmentSpace::Free(ByteRange range) {
  if (range.length == 0) return {};
  live_bytes_ -= static_cast<uint32_t>(range.length);
  Run run{static_cast<uint32_t>(range.offset), static_cast<uint32_t>(range.end())};
  uint64_t punched_before = 0;
  auto next = std::ranges::lower_bound(dead_, run.begin, {}, &Run::begin);
  if (next != dead_.end() && next->begin == run.end) {
    punched_before += next->WholePages().length;
    run.end = next->end;
    next = dead_.erase(next);
  }
  if (next != dead_.begin() && std::prev(next)->end == run.begin) {
    Run& previous = *std::prev(next);
    punched_before += previous.WholePages().length;
    previous.end = run.end;
    run = previous;
  } else {
    dead_.insert(next, run);
  }
  const ByteRange pages = run.WholePages();
  // Only the pages around `range` can be new, however long the run has grown.
  const uint64_t first = std::max(pages.offset, RoundDown(range.offset, kPageBytes));
  const uint64_t last = std::min(pages.end(), RoundUp(range.end(), kPageBytes));
  return {.hole = {first, last > first ? last - first : 0}, .bytes = pages.length - punched_before};
}

std::vector<ByteRange> SegmentSpace::Holes() const {
  std::vector<ByteRange> holes;
  for (const Run& run : dead_) {
    if (const ByteRange pages = run.WholePages(); pages.length > 0) holes.push_back(pages);
  }
  return holes;
}

std::string DataFile::Name::text() const {
  return fmt::format("{:016x}.{}", number, segment ? "segment" : "blob");
}

std::optional<DataFile::Name> DataFile::Name::Parse(std::string_view text) {
  Name name{.segment = text.ends_with(".segment")};
  std::from_chars(text.begin(), text.end(), name.number, 16);
  if (name.text() != text) return std::nullopt;
  return name;
}

}  // namespace pcache::worker
