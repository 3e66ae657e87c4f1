#include "rpc/payload_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cerrno>

#include "base/cancel.h"

namespace pcache::rpc {
namespace {

constexpr size_t kSmallestPayloadBuffer = 64 * kKiB;
constexpr Duration kSpareLifetime = 5s;

}  // namespace

PayloadPool::~PayloadPool() {
  while (!spares_.empty()) DropOldestSpare();
}

Result<PayloadPool::Buffer> PayloadPool::Take(size_t size, Duration limit) {
  const size_t capacity = std::bit_ceil(std::max(size, kSmallestPayloadBuffer));
  const auto fits = [&] { return lent_bytes_ == 0 || lent_bytes_ + capacity <= budget_; };
  std::unique_lock lock(mutex_);
  if (!waiting_.empty() || !fits()) {
    const auto turn = waiting_.emplace(waiting_.end());
    const Status waited =
        WaitUntil(*turn, lock, Now() + limit, [&] { return turn == waiting_.begin() && fits(); });
    waiting_.erase(turn);
    if (!waiting_.empty()) waiting_.front().notify_one();
    if (Is(waited, Code::kUnavailable)) {
      return Fail(Code::kUnavailable, "the server is overloaded: its {} MiB of buffers stay full",
                  budget_ / kMiB);
    }
    PCACHE_TRY(waited);
  }

  // The newest is the likeliest to be in the processor's cache.
  const auto spare = std::find_if(spares_.rbegin(), spares_.rend(),
                                  [&](const Spare& s) { return s.bytes.size() == capacity; });
  void* bytes = nullptr;
  if (spare != spares_.rend()) {
    bytes = spare->bytes.data();
    spare_bytes_ -= capacity;
    spares_.erase(std::next(spare).base());
  } else {
    while (!spares_.empty() && lent_bytes_ + spare_bytes_ + capacity > budget_) DropOldestSpare();
    bytes = mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED) return Fail(Code::kUnavailable, "the server is out of memory");
  }
  lent_bytes_ += capacity;
  return Buffer(static_cast<std::byte*>(bytes), {this, capacity});
}

void PayloadPool::GiveBack::operator()(std::byte* bytes) const {
  const std::scoped_lock lock(pool->mutex_);
  pool->lent_bytes_ -= capacity;
  pool->spare_bytes_ += capacity;
  pool->spares_.push_back({{bytes, capacity}, Now()});
  if (!pool->waiting_.empty()) pool->waiting_.front().notify_one();
}

void PayloadPool::Trim() {
  const std::scoped_lock lock(mutex_);
  while (!spares_.empty() && Now() - spares_.front().since > kSpareLifetime) DropOldestSpare();
}

bool PayloadPool::holds_memory() {
  const std::scoped_lock lock(mutex_);
  return lent_bytes_ + spare_bytes_ > 0;
}

void PayloadPool::DropOldestSpare() {
  const ByteBuffer bytes = spares_.front().bytes;
  munmap(bytes.data(), bytes.size());
  spare_bytes_ -= bytes.size();
  spares_.pop_front();
}

}  // namespace pcache::rpc
