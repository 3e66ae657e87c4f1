#include "buffers.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <utility>

namespace pcache::python {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;
// Just under the most that glibc lets its mmap threshold grow to.
constexpr size_t kLargeBlockBytes = size_t{31} << 20;

}  // namespace

Buffer::Buffer(nanobind::handle object, Access access) {
  const int flags = access == Access::kWrite ? PyBUF_WRITABLE : PyBUF_SIMPLE;
  if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw nanobind::python_error();
}

BlankBytes::BlankBytes(size_t size)
    : object(nanobind::steal(PyBytes_FromStringAndSize(nullptr, size))) {
  if (!object.is_valid()) throw nanobind::python_error();
  data = PyBytes_AsString(object.ptr());
  if (size < 2 * kHugePageBytes) return;
  // Faulting fresh memory in a small page at a time costs more than filling it.
  const size_t skipped = -reinterpret_cast<uintptr_t>(data) % kHugePageBytes;
  madvise(data + skipped, (size - skipped) / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
}

// At first glibc gives the kernel whatever is free above 128 KiB, so every batch would fault all of
// its pages in again. Freeing one large block raises that limit to twice the block's size, as it
// does in any program that has dropped a large array. Unlike mallopt, this respects MALLOC_*
// settings and other allocators.
void KeepFreedMemory() {
  static bool done = false;
  if (std::exchange(done, true)) return;
  void* volatile block = std::malloc(kLargeBlockBytes);
  std::free(block);
}

}  // namespace pcache::python
