#include "worker/flight.h"

#include <algorithm>
#include <cstring>

namespace pcache::worker {
namespace {

// Gathers a flight's bytes into whole blocks, and hands them to its volume.
class Landing {
 public:
  Landing(Flight& flight, const std::function<void(uint64_t)>& landed)
      : flight_(flight),
        landed_(landed),
        whole_(flight.source->size < kLargeBlobBytes),
        capacity_(whole_ ? flight.range.length : std::min(flight.range.length, kLandingBytes)),
        buffer_(std::make_unique_for_overwrite<std::byte[]>(capacity_)),
        offset_(flight.range.offset) {}

  [[nodiscard]] Status Take(ByteView bytes) {
    if (bytes.size() > flight_.range.end() - offset_ - buffered_) {
      return Fail(Code::kIo, "the origin sent more than was asked for");
    }
    // Another worker delivers whole blocks, which need no gathering.
    const bool last = offset_ + bytes.size() == flight_.range.end();
    const bool enough = !whole_ && bytes.size() >= capacity_ && bytes.size() % kBlockBytes == 0;
    if (buffered_ == 0 && !bytes.empty() && (last || enough)) return Keep(bytes);
    while (!bytes.empty()) {
      const size_t count = std::min(bytes.size(), capacity_ - buffered_);
      std::memcpy(buffer_.get() + buffered_, bytes.data(), count);
      buffered_ += count;
      bytes = bytes.subspan(count);
      const uint64_t blocks = whole_ ? 0 : RoundDown(buffered_, kBlockBytes);
      if (buffered_ == capacity_ || offset_ + buffered_ == flight_.range.end()) {
        PCACHE_TRY(Land(buffered_));
      } else if (blocks > 0 && bytes.empty() && flight_.awaited <= offset_ + blocks) {
        PCACHE_TRY(Land(blocks));
      }
    }
    return {};
  }

  [[nodiscard]] bool complete() const { return offset_ == flight_.range.end(); }

 private:
  [[nodiscard]] Status Keep(ByteView bytes) {
    const Source& source = *flight_.source;
    const Status kept = flight_.volume->Fill(source.id, source.size, offset_, bytes,
                                             flight_.arrival, flight_.route.tenure);
    if (!kept) return Fail(Code::kNotCached, "{}", kept.error().message);
    offset_ += bytes.size();
    landed_(offset_);
    return {};
  }

  [[nodiscard]] Status Land(size_t count) {
    PCACHE_TRY(Keep({buffer_.get(), count}));
    buffered_ -= count;
    std::memmove(buffer_.get(), buffer_.get() + count, buffered_);
    return {};
  }

  Flight& flight_;
  const std::function<void(uint64_t)>& landed_;
  const bool whole_;
  const size_t capacity_;
  const std::unique_ptr<std::byte[]> buffer_;
  uint64_t offset_;  // Of the buffer's first byte.
  size_t buffered_ = 0;
};

}  // namespace

Status Fly(Flight& flight, Supplier& supplier, const std::function<void(uint64_t)>& landed) {
  const Trace::Scope traced(flight.trace, Hop::kWorker);
  Landing landing(flight, landed);
  PCACHE_TRY(supplier.Read(*flight.source, flight.route, flight.range,
                           [&](ByteView bytes) { return landing.Take(bytes); }));
  if (!landing.complete()) return Fail(Code::kIo, "the origin sent less than was asked for");
  return {};
}

}  // namespace pcache::worker
