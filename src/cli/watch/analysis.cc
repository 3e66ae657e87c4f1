#include "cli/watch/analysis.h"

#include <algorithm>
#include <numeric>

#include "base/hash.h"
#include "base/limits.h"
#include "base/size_text.h"
#include "cli/units.h"
#include "worker/eviction.h"
#include "worker/layout.h"

namespace pcache::cli {
namespace {

using worker::kChunkBytes;

constexpr size_t kMaxLoggedAccesses = 50'000'000;
// The kernel's read-ahead comes a little out of order.
constexpr uint64_t kSequentialSlackBytes = 2 * kMiB;
constexpr uint64_t kSmallFileLimit = 512 * kKiB;
constexpr uint64_t kSmallRequestLimit = 32 * kKiB;
// Fewer than this of anything are not worth a change.
constexpr uint64_t kManyRequests = 100;
constexpr unsigned kNotablePercent = 30;

struct SimulatedChunk : worker::Eviction::Item {};

bool HasSmallFiles(const Analysis::Summary& summary) {
  return summary.median_file_bytes < kSmallFileLimit;
}
bool IsRandom(const Analysis::Summary& summary) {
  return 2 * summary.random_bytes > summary.read_bytes;
}

}  // namespace

Status Analysis::Add(const pb::TraceEvent& event) {
  ++summary_.requests;
  summary_.time.Add(event);
  first_ns_ = std::clamp<int64_t>(event.began_ns(), 0, first_ns_);
  last_ns_ = std::max(last_ns_, event.began_ns());
  if (event.operation() == "look up" && !event.error().empty()) ++summary_.missing_names;
  if (event.operation() == "write") {
    ++summary_.writes;
    summary_.written_bytes += event.length();
  }
  const bool opens = event.operation() == "open";
  if (!opens && event.operation() != "read") return {};
  if (event.offset() > kMaxFileBytes || event.length() > kMaxFileBytes) {
    return Fail(Code::kInvalid, "the log has a read beyond the end of any file");
  }
  File& file = files_[event.path()];
  file.size = std::max({file.size, event.file_size(), event.offset() + event.length()});
  if (opens || event.offset() == 0) file.next_offset = 0;
  // An open that hands over the bytes and the first read after it are one use.
  if (opens || (event.offset() == 0 && !file.just_opened)) file.last_access = SIZE_MAX;
  file.just_opened = opens;
  return event.length() > 0 ? AddRead(file, {event.offset(), event.length()}) : Status();
}

Status Analysis::AddRead(File& file, ByteRange range) {
  if (accesses_.size() + (range.length / kChunkBytes) > kMaxLoggedAccesses) {
    return Fail(Code::kTooLarge, "the log has more than {} reads; analyze a part of it",
                kMaxLoggedAccesses);
  }
  ++summary_.reads;
  summary_.read_bytes += range.length;
  const uint64_t jump =
      std::max(range.offset, file.next_offset) - std::min(range.offset, file.next_offset);
  if (jump > std::min(kSequentialSlackBytes, 16 * range.length)) {
    ++summary_.random_reads;
    summary_.random_bytes += range.length;
  }
  file.next_offset = range.end();
  for (uint64_t start = RoundDown(range.offset, kChunkBytes); start < range.end();
       start += kChunkBytes) {
    const auto [found, added] = file.chunks.try_emplace(start, chunk_bytes_.size());
    if (added) chunk_bytes_.push_back(0);
    if (file.last_access == SIZE_MAX || accesses_[file.last_access].chunk != found->second) {
      file.last_access = accesses_.size();
      accesses_.push_back({.chunk = found->second});
    }
    const uint64_t bytes =
        std::min(range.end(), start + kChunkBytes) - std::max(range.offset, start);
    Access& access = accesses_[file.last_access];
    access.bytes = std::min({access.bytes + bytes, kChunkBytes, file.size - start});
    // The cache takes whole blocks, and only those that are read.
    uint32_t& held = chunk_bytes_[found->second];
    held = std::min({held + RoundUp(bytes, worker::kBlockBytes), kChunkBytes, file.size - start});
  }
  return {};
}

Analysis::Summary Analysis::Summarise() const {
  Summary summary = summary_;
  std::vector<uint64_t> sizes;
  for (const auto& [path, file] : files_) {
    if (!file.chunks.empty()) sizes.push_back(file.size);
  }
  std::ranges::sort(sizes);
  summary.files = sizes.size();
  summary.median_file_bytes = sizes.empty() ? 0 : sizes[sizes.size() / 2];
  summary.working_set_bytes =
      std::accumulate(chunk_bytes_.begin(), chunk_bytes_.end(), uint64_t{0});
  summary.span = Duration(std::max<int64_t>(last_ns_ - first_ns_, 0));
  return summary;
}

double Analysis::HitRatioAt(uint64_t cache_bytes) const {
  worker::Eviction eviction;
  eviction.Configure(cache_bytes, UINT64_MAX, 16 * kMiB);
  std::vector<SimulatedChunk> chunks(chunk_bytes_.size());
  const auto key_of = [](uint64_t number) { return Hash64(BigEndian(number)); };
  uint64_t used = 0;
  uint64_t hits = 0;
  uint64_t total = 0;
  for (const Access& access : accesses_) {
    SimulatedChunk& chunk = chunks[access.chunk];
    const uint64_t size = chunk_bytes_[access.chunk];
    total += access.bytes;
    if (chunk.queue() != worker::Eviction::Queue::kNone) {
      hits += access.bytes;
    } else if (size > cache_bytes) {
      continue;
    } else {
      for (used += size; used > cache_bytes;) {
        auto* victim = static_cast<SimulatedChunk*>(eviction.Victim());
        used -= chunk_bytes_[victim - chunks.data()];
        eviction.Evict(*victim, key_of(victim - chunks.data()));
      }
      eviction.Add(chunk, key_of(access.chunk));
      eviction.Resize(chunk, size);
      eviction.Place(chunk, worker::Arrival::kDemand);
    }
    eviction.Touch(chunk, access.bytes, /*reopened=*/true);
  }
  return total > 0 ? static_cast<double>(hits) / static_cast<double>(total) : 0;
}

std::string_view PatternOf(const Analysis::Summary& summary) {
  if (summary.reads == 0) return summary.writes > 0 ? "writes" : "metadata";
  if (IsRandom(summary)) return "random reads";
  return HasSmallFiles(summary) ? "small files" : "sequential reads";
}

std::vector<std::string> AdviceFor(const Analysis::Summary& summary, uint64_t cache_bytes) {
  std::vector<std::string> advice;
  const bool reread = summary.read_bytes > summary.working_set_bytes * 3 / 2;
  const bool fits = cache_bytes == 0 || summary.working_set_bytes <= cache_bytes;
  if (reread && !fits) {
    advice.push_back(
        fmt::format("The job reads {} again and again, and the cache holds {}: raise --cache-size, "
                    "or add a worker.",
                    FormatSize(summary.working_set_bytes), FormatSize(cache_bytes)));
  }
  if (summary.files >= kManyRequests && HasSmallFiles(summary)) {
    advice.push_back(fmt::format(
        "The files are small ({} in the middle): fold them with 'pcache dataset create'.",
        FormatSize(summary.median_file_bytes)));
  }
  if (fits && summary.reads > 0 && summary.time.PercentIn(Hop::kOrigin) >= kNotablePercent) {
    advice.emplace_back(
        "The job waits for the origin: 'pcache warm' its data first, or give the link "
        "--auto-warm.");
  }
  if (IsRandom(summary) && summary.random_reads >= kManyRequests &&
      summary.random_bytes / summary.random_reads < 4 * kSmallRequestLimit) {
    advice.emplace_back(
        "Reads are small and scattered: a file that is wholly warm on this node skips the daemon, "
        "or else read more at a time.");
  }
  if (summary.writes >= kManyRequests &&
      summary.written_bytes / summary.writes < kSmallRequestLimit) {
    advice.push_back(fmt::format("Writes average {}, and each is a request: buffer them to 1 MiB.",
                                 FormatSize(summary.written_bytes / summary.writes)));
  }
  if (summary.missing_names >= kManyRequests &&
      Percent(summary.missing_names, summary.requests) >= kNotablePercent) {
    advice.emplace_back(
        "Many lookups are of names that do not exist, and none is cached: take the mount out of "
        "search paths such as PYTHONPATH.");
  }
  for (const Hop hop : {Hop::kStore, Hop::kPeer, Hop::kDisk}) {
    if (summary.time.PercentIn(hop) < 2 * kNotablePercent) continue;
    advice.push_back(
        fmt::format("Most of the time is in the {}: 'pcache doctor' says whether it is unwell.",
                    kHopNames.at(std::to_underlying(hop))));
  }
  return advice;
}

}  // namespace pcache::cli
