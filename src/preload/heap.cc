// The library's own operator new. open() and stat() may be called from a signal handler, from
// inside malloc, or in a child of _Fork, so it must neither call malloc nor take a lock. It
// allocates little, and can afford a page for each object.

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <new>

namespace pcache::preload {
namespace {

constexpr size_t kSmallBlockBytes = 4096;

struct alignas(std::max_align_t) Block {
  size_t bytes = 0;  // With this header.
};

// Small blocks that are not in use. Whoever empties a slot owns its block.
constinit std::array<std::atomic<Block*>, 64> spare_blocks{};

Block* TakeBlock(size_t bytes) {
  if (bytes <= kSmallBlockBytes) {
    bytes = kSmallBlockBytes;
    for (std::atomic<Block*>& slot : spare_blocks) {
      if (slot.load(std::memory_order_relaxed) == nullptr) continue;
      if (Block* block = slot.exchange(nullptr, std::memory_order_acquire)) return block;
    }
  }
  const long address = syscall(SYS_mmap, nullptr, bytes, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
  if (address == -1) throw std::bad_alloc();
  return new (reinterpret_cast<void*>(address)) Block{bytes};  // NOLINT(performance-no-int-to-ptr)
}

void ReturnBlock(Block* block) {
  if (block->bytes == kSmallBlockBytes) {
    for (std::atomic<Block*>& slot : spare_blocks) {
      Block* empty = slot.load(std::memory_order_relaxed);
      if (empty != nullptr) continue;
      if (slot.compare_exchange_strong(empty, block, std::memory_order_release)) return;
    }
  }
  syscall(SYS_munmap, block, block->bytes);
}

}  // namespace
}  // namespace pcache::preload

void* operator new(size_t bytes) {
  return pcache::preload::TakeBlock(bytes + sizeof(pcache::preload::Block)) + 1;
}

void operator delete(void* object) noexcept {
  if (object == nullptr) return;
  pcache::preload::ReturnBlock(static_cast<pcache::preload::Block*>(object) - 1);
}

void operator delete(void* object, size_t /*bytes*/) noexcept { operator delete(object); }
