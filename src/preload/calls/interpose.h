#pragma once

#include <dlfcn.h>

#include <atomic>
#include <initializer_list>

// Files in this folder are compiled without exceptions. A cancelled thread unwinds through them,
// and its unwinder must not meet the library's own copy of the C++ runtime.
namespace pcache::preload {

// The definition that one of ours hides: the C library's, or another preloaded library's.
class Next {
 public:
  explicit constexpr Next(const char* name) : name_(name) {}

  void* Get() {
    void* function = function_.load(std::memory_order_relaxed);
    if (function == nullptr) function_.store(function = Find(), std::memory_order_relaxed);
    return function;
  }

 private:
  [[nodiscard]] void* Find() const {
    if (void* function = dlsym(RTLD_NEXT, name_)) return function;
    // Since glibc 2.33 the __xstat family has no default version. These are the first releases for
    // x86-64 and AArch64, and the one that added the *at calls.
    for (const char* release : {"GLIBC_2.2.5", "GLIBC_2.17", "GLIBC_2.4"}) {
      if (void* function = dlvsym(RTLD_NEXT, name_, release)) return function;
    }
    return nullptr;
  }

  const char* name_;
  std::atomic<void*> function_ = nullptr;
};

}  // namespace pcache::preload

// Exports `name`, which returns the value of the last argument. There, `next` is the hidden
// definition. That is found at start, since dlsym is not safe in a signal handler; or sooner, if
// another library's constructor calls first.
//
// The optional last argument of open and fcntl is declared as a plain one, which x86-64 and AArch64
// pass in the same way.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define PCACHE_INTERPOSE(name, Return, parameters, ...)                                    \
  static constinit ::pcache::preload::Next next_of_##name(#name);                          \
  [[gnu::constructor]] static void FindNextOf##name() { next_of_##name.Get(); }            \
  extern "C" [[gnu::visibility("default")]] Return Interposed##name parameters asm(#name); \
  Return Interposed##name parameters {                                                     \
    const auto next = reinterpret_cast<Return(*) parameters>(next_of_##name.Get());        \
    return __VA_ARGS__;                                                                    \
  }
// NOLINTEND(bugprone-macro-parentheses)

// For a function and its large-file twin, which take the same types on a 64-bit machine.
#define PCACHE_INTERPOSE_BOTH(name, twin, ...) \
  PCACHE_INTERPOSE(name, __VA_ARGS__)          \
  PCACHE_INTERPOSE(twin, __VA_ARGS__)

static_assert(sizeof(long) == 8);
