#include "call.h"

#include <pcache/pcache.h>
#include <unistd.h>

#include <cstring>

namespace pcache::python {
namespace {

thread_local Interruptible* innermost = nullptr;

nb::object OrThrow(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

}  // namespace

void WithoutGil::Take() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // Before 3.14, Python ends a daemon thread that wakes during shutdown with pthread_exit, whose
    // unwinding would abort the process here. Later versions park the thread, so do the same.
    for (;;) pause();
  }
}

bool WithoutGil::RunSignalHandlers() {
  Take();
  const bool raised = PyErr_CheckSignals() != 0;
  thread_ = PyEval_SaveThread();
  return raised;
}

Interruptible::Interruptible(WithoutGil& gil) : gil_(gil), outer_(std::exchange(innermost, this)) {
  pcache_set_interrupt_check(&Check, this);
}

Interruptible::~Interruptible() {
  innermost = outer_;
  pcache_set_interrupt_check(outer_ != nullptr ? &Check : nullptr, outer_);
}

int Interruptible::Check(void* context) {
  auto& self = *static_cast<Interruptible*>(context);
  // Only the main thread runs handlers, so the others need not queue for the GIL.
  if (!self.raised_ && gettid() == getpid()) self.raised_ = self.gil_.RunSignalHandlers();
  return self.raised_ ? 1 : 0;
}

void RaiseOsError(int error, nb::handle name, nb::handle other_name) {
  const char* cause = pcache_last_error();
  const nb::object message =
      OrThrow(PyUnicode_DecodeUTF8(cause, std::strlen(cause), "backslashreplace"));
  const auto or_none = [](nb::handle given) { return given ? nb::borrow(given) : nb::none(); };
  const nb::object exception =
      nb::handle(PyExc_OSError)(error, message, or_none(name), nb::none(), or_none(other_name));
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

std::string EncodeName(nb::handle name) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(name.ptr(), static_cast<void*>(&encoded)) == 0) {
    throw nb::python_error();
  }
  return nb::steal<nb::bytes>(encoded).c_str();
}

nb::object DecodeName(const std::string& name) {
  return OrThrow(PyUnicode_DecodeFSDefaultAndSize(name.data(), name.size()));
}

}  // namespace pcache::python
