#include "fuse/wire/desk.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

namespace pcache::fuse {
namespace {

// On a page of its own, whatever the size of a page.
constexpr size_t kProgressOffset = Estate::kRoomBytes - (64 * kKiB);
static_assert(Device::kBufferBytes <= kProgressOffset);

void Touch(ByteBuffer memory) {
  const auto page = static_cast<size_t>(getpagesize());
  for (size_t offset = 0; offset < memory.size(); offset += page) {
    *static_cast<volatile std::byte*>(&memory[offset]) = memory[offset];
  }
}

}  // namespace

Desk::Desk(Estate* estate, size_t number) : shared_(estate != nullptr), number_(number) {
  if (shared_) {
    memory_ = estate->Room(number);
  } else {
    // Mapped, so that only the pages a request has touched are resident.
    void* const mapped = mmap(nullptr, Estate::kRoomBytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    PCACHE_CHECK(mapped != MAP_FAILED);
    memory_ = {static_cast<std::byte*>(mapped), Estate::kRoomBytes};
  }
  Touch(memory_.first(1));  // As `MakeResident`, for all but writes.
}

Desk::~Desk() {
  if (!shared_) munmap(memory_.data(), memory_.size());
}

Progress& Desk::progress() const {
  return *reinterpret_cast<Progress*>(memory_.data() + kProgressOffset);
}

void Desk::Begin(Request& request) const {
  Progress& kept = progress();
  if (kept.request != request.header().unique) {
    ++kept.sequence;
    kept.appended_at = 0;
    kept.slot = number_;
    kept.attempts = kept.interrupted = 0;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    kept.request = request.header().unique;
  }
  ++kept.attempts;
  if (shared_) request.set_progress(&kept);
}

std::optional<Request> Desk::Unanswered(Device& device) const {
  fuse_in_header header{};
  std::memcpy(&header, memory_.data(), sizeof(header));
  if (header.len < sizeof(header) || header.len > buffer().size() ||
      header.opcode == FUSE_INTERRUPT || !device.IsAwaited(header.unique)) {
    return std::nullopt;
  }
  Result<Request> request = Request::Parse(buffer(), header.len);
  return request ? std::optional(*request) : std::nullopt;
}

void Desk::MakeResident() const { Touch(buffer()); }

void Desk::Tidy() const {
  const auto page = static_cast<size_t>(getpagesize());
  madvise(memory_.data() + page, kProgressOffset - page, shared_ ? MADV_REMOVE : MADV_DONTNEED);
}

std::vector<Unanswered> FindUnanswered(Estate& estate, Device& device) {
  std::vector<Unanswered> all;
  for (size_t number = 0; number < estate.rooms_used(); ++number) {
    const Desk desk(&estate, number);
    if (const auto request = desk.Unanswered(device)) {
      all.push_back({number, request->header().unique});
    } else {
      desk.Tidy();
    }
  }
  return all;
}

}  // namespace pcache::fuse
