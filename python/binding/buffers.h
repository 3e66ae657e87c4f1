#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <span>

// Python's memory, as the C API reads and fills it. All of this needs the GIL.
namespace pcache::python {

// The contiguous memory of a bytes-like object, which cannot move while this lives.
class Buffer {
 public:
  enum class Access { kRead, kWrite };

  Buffer(nanobind::handle object, Access access);
  ~Buffer() { PyBuffer_Release(&view_); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  [[nodiscard]] void* data() const { return view_.buf; }
  [[nodiscard]] size_t size() const { return view_.len; }
  template <typename T>
  [[nodiscard]] std::span<T> items() const {
    return {static_cast<T*>(data()), size() / sizeof(T)};
  }

 private:
  Py_buffer view_;
};

// A bytes object for the caller to fill before Python sees it.
struct BlankBytes {
  explicit BlankBytes(size_t size);

  nanobind::object object;
  char* data = nullptr;
};

// Has malloc keep the memory of a freed batch for the next one. Call it before each batch.
void KeepFreedMemory();

}  // namespace pcache::python
