#pragma once

#include <cerrno>
#include <exception>
#include <new>
#include <optional>
#include <string>

#include "base/cancel.h"
#include "base/result.h"
#include "capi/process.h"

// The edge between a C caller and the C++ behind it.
namespace pcache::capi {

inline constexpr Duration kFreeingTime = 3s;

// An Error, or one of the few mistakes that only a C caller can make.
struct Failure {
  // NOLINTNEXTLINE(google-explicit-constructor): so that PCACHE_TRY passes it up.
  Failure(const Error& error);
  Failure(int number, std::string message) : number(number), message(std::move(message)) {}

  int number = 0;
  std::string message;
};
using Outcome = std::expected<void, Failure>;

[[nodiscard]] inline std::unexpected<Failure> Refuse(int number, std::string message) {
  return std::unexpected(Failure(number, std::move(message)));
}

template <typename... Pointers>
[[nodiscard]] Status Given(Pointers... pointers) {
  if (((pointers != nullptr) && ...)) return {};
  return Fail(Code::kInvalid, "an argument is NULL");
}

// Says what was being done to which path: "open /mnt/a: ...".
template <typename T>
[[nodiscard]] Result<T> Doing(std::string_view verb, std::string_view path, Result<T> result) {
  if (result) return result;
  return Wrap(std::move(result).error(), fmt::format("{} {}", verb, path));
}

// Keeps `text` until this thread next does so.
[[nodiscard]] const char* KeepForCaller(std::string text);

// If so, another call of this thread is waiting beneath, perhaps with its connection's locks held.
[[nodiscard]] bool InInterruptCheck();

// One call's use of its thread's interrupt check.
class Interruption {
 public:
  Interruption() : scope_([this] { return Poll(); }) {}

  [[nodiscard]] bool happened() const { return happened_; }

 private:
  [[nodiscard]] bool Poll();

  std::optional<Instant> due_;
  bool happened_ = false;
  CancelScope scope_;
};

// Sets what pcache_last_error returns, and gives `number` back.
int Report(int number, std::string_view message) noexcept;

// Runs `body`, which returns an Outcome or a Status, and turns whatever happens into an errno
// value. For freeing a handle, which is always allowed.
template <typename Body>
int RunFreeing(const Body& body) {
  try {
    const Interruption interruption;
    const Outcome outcome = body();
    if (outcome) return 0;
    if (interruption.happened()) return Report(EINTR, "interrupted");
    return Report(outcome.error().number, outcome.error().message);
  } catch (const std::bad_alloc&) {
    return Report(ENOMEM, "out of memory");
  } catch (const std::exception& exception) {
    // Not "...": the unwinding that ends a thread must pass.
    return Report(EIO, exception.what());
  }
}

// The same, for every other call.
template <typename Body>
int Run(const Body& body) {
  return IsExiting() ? Report(ESHUTDOWN, "the process is exiting") : RunFreeing(body);
}

// The same, for a call on a file, a directory or a dataset.
template <typename Handle, typename Body>
int RunOn(const Handle* handle, const Body& body) {
  if (handle == nullptr) return Report(EINVAL, "the handle is NULL");
  if (InInterruptCheck() && !handle->opened_in_check) {
    return Report(EDEADLK,
                  "an interrupt check, such as a signal handler, may use only what it opens");
  }
  return Run(body);
}

// Frees a handle, which may be null. What it has to tell a server that does not answer is given up
// soon: leases and loans end by themselves.
template <typename Handle>
void Free(Handle* handle) {
  RunFreeing([handle] {
    const CancelScope impatience([deadline = Now() + kFreeingTime] { return Now() > deadline; });
    delete handle;
    return Status();
  });
}

}  // namespace pcache::capi
