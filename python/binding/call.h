#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <utility>

// Calling the C API from Python. Every call goes through here, so none is made with the GIL held.
namespace pcache::python {

namespace nb = nanobind;

// Lets go of the GIL while it lives. Python objects must not be touched meanwhile.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  ~WithoutGil() { Take(); }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  // Returns whether one raised. Its exception is then set.
  bool RunSignalHandlers();

 private:
  void Take();

  PyThreadState* thread_;
};

// While it lives, this thread's waits run Python's signal handlers, and end once one has raised.
class Interruptible {
 public:
  explicit Interruptible(WithoutGil& gil);
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

  [[nodiscard]] bool raised() const { return raised_; }

 private:
  static int Check(void* context);

  WithoutGil& gil_;
  Interruptible* outer_;  // A signal handler may make calls of its own.
  bool raised_ = false;
};

// Throws the OSError subclass for `error`, with pcache_last_error(). Either name may be null.
[[noreturn]] void RaiseOsError(int error, nb::handle name, nb::handle other_name);

// Runs `call`, which returns 0 or an errno value, without the GIL. Throws what a signal handler
// raised meanwhile, even if the call succeeded; else an OSError about `name` if it failed.
template <typename Function>
void Call(nb::handle name, const Function& call, nb::handle other_name = {}) {
  int error = 0;
  bool raised = false;
  {
    WithoutGil gil;
    const Interruptible interruptible(gil);
    error = call();
    raised = interruptible.raised();
  }
  if (raised) throw nb::python_error();
  if (error != 0) RaiseOsError(error, name, other_name);
}

// Owns a handle of the C API.
template <typename T, auto Free>
class Owned {
 public:
  Owned() = default;
  ~Owned() {
    if (handle_ == nullptr) return;
    const WithoutGil gil;
    Free(handle_);
  }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;

  [[nodiscard]] T* get() const { return handle_; }
  // For the function that makes the handle.
  [[nodiscard]] T** out() { return &handle_; }
  [[nodiscard]] T* release() { return std::exchange(handle_, nullptr); }

 private:
  T* handle_ = nullptr;
};

// As os.fsencode and os.fsdecode. A name with a NUL in it is a ValueError.
[[nodiscard]] std::string EncodeName(nb::handle name);
[[nodiscard]] nb::object DecodeName(const std::string& name);

}  // namespace pcache::python
