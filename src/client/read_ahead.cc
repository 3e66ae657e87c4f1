#include "client/read_ahead.h"

#include <algorithm>

namespace pcache::client {
namespace {

constexpr size_t kMaxStreams = 64;

// One request's latency is worth this many bytes, so a file this small is fetched whole.
constexpr uint64_t kWholeFileBytes = 4 * kMiB;

// Shorter runs may be records picked from here and there.
constexpr uint64_t kConvincingRun = 2 * kMiB;
constexpr uint64_t kConvincingInterleavedRun = 256 * kKiB;

// The kernel and threads reorder reads a little.
constexpr uint64_t kReorderReads = 4;
constexpr uint64_t kMaxReorderBytes = 8 * kMiB;

// Fewer, larger requests: the window is topped up only by this much or more.
constexpr uint64_t kMinTopUp = 8 * kMiB;

}  // namespace

std::optional<ByteRange> ReadAhead::Observe(ByteRange read, uint64_t file_size) {
  if (file_size <= kWholeFileBytes) {
    if (reads_++ > 0 || read.length >= file_size) return std::nullopt;
    return ByteRange{0, file_size};
  }
  ++reads_;
  bytes_read_ += read.length;
  Stream& stream = StreamOf(read);
  stream.interleaved |= stream.bytes > 0 && stream.last_read + 1 != reads_;
  stream.last_read = reads_;
  stream.bytes += read.length;
  stream.next = std::max(stream.next, read.end());

  window_ = WindowOf(stream);
  const uint64_t from = std::max(stream.fetched_until, read.offset);
  // A top-up that ended within a request would split it in two.
  const uint64_t step = window_ >= 4 * kMinTopUp ? kMinTopUp : 1;
  const uint64_t until = std::min(RoundDown(stream.next + window_, step), file_size);
  if (window_ == 0 || until <= from) return std::nullopt;
  if (until < file_size && until - from < std::min(window_ / 2, kMinTopUp)) return std::nullopt;
  stream.fetched_until = until;
  return ByteRange{from, until - from};
}

ReadAhead::Stream& ReadAhead::StreamOf(ByteRange read) {
  for (Stream& stream : streams_) {
    // A stream earns its slack, or strided reads would pass for one.
    const uint64_t slack = std::min({kReorderReads * read.length, stream.bytes, kMaxReorderBytes});
    if (read.offset + slack >= stream.next && read.offset <= stream.next + slack) return stream;
  }
  const Stream fresh{.start = read.offset, .next = read.offset};
  if (streams_.size() < kMaxStreams) return streams_.emplace_back(fresh);
  Stream& oldest = *std::ranges::min_element(streams_, {}, &Stream::last_read);
  forgotten_waste_ += oldest.unused();
  if (oldest.unused() > 0) longest_forgotten_ = std::max(longest_forgotten_, oldest.bytes);
  return oldest = fresh;
}

bool ReadAhead::IsIdle(const Stream& stream) const {
  // One of several threads may wait a long while for its turn; a lone reader has simply moved on.
  return reads_ - stream.last_read > (stream.interleaved ? 4096 : 8);
}

uint64_t ReadAhead::WindowOf(const Stream& stream) const {
  if (stream.bytes < (stream.next - stream.start) / 4 * 3) return 0;
  uint64_t active = 0;
  uint64_t waste = forgotten_waste_;
  uint64_t longest_wasteful = longest_forgotten_;
  for (const Stream& other : streams_) {
    if (!IsIdle(other)) {
      active += other.unused() > 0 && &other != &stream ? 1 : 0;
    } else if (other.unused() > 0) {
      waste += other.unused();
      longest_wasteful = std::max(longest_wasteful, other.bytes);
    }
  }
  // This reader's runs tend to stop short, so this one must first outlast them.
  if (waste > bytes_read_ / 8 && stream.bytes <= longest_wasteful + (longest_wasteful / 2))
    return 0;

  const bool from_the_top = stream.start == 0 && streams_.size() == 1;
  const bool trusted =
      from_the_top || (stream.interleaved && stream.bytes >= kConvincingInterleavedRun);
  uint64_t factor = 0;
  if (stream.bytes >= kConvincingRun) {
    factor = trusted || stream.bytes >= 4 * kConvincingRun ? 8 : 1;
  } else if (trusted) {
    factor = 4;
  }
  return std::min(stream.bytes * factor, max_bytes_ / (active + 1));
}

}  // namespace pcache::client
