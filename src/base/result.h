#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <expected>
#include <string>
#include <string_view>
#include <utility>

namespace pcache {

// What went wrong, for programs. The numbers travel on the wire: add, never renumber.
enum class Code : uint8_t {
  kInternal = 1,
  kInvalid = 2,
  kNotFound = 3,
  kExists = 4,
  kNotDirectory = 5,
  kIsDirectory = 6,
  kNotEmpty = 7,
  kNameTooLong = 8,
  kTooManyLinks = 9,
  kTooLarge = 10,
  kNoAttribute = 11,
  kReadOnly = 12,
  kDenied = 13,
  kNotPermitted = 14,
  kNoSpace = 15,
  kIo = 16,
  kCorrupt = 17,
  kNotCached = 18,
  kStale = 19,        // The version or node that was named is no longer there.
  kConflict = 20,     // A precondition failed; someone else got there first.
  kUnavailable = 21,  // Down, throttled or timed out. Worth trying again.
  kInterrupted = 22,
  kLeaseExpired = 23,
  kWouldBlock = 24,
  kUnsupported = 25,
  kCrossLink = 26,
  kLoop = 27,
  // A server or the store gave no answer, so the request may or may not have run. Another server
  // may do better, which is not so when the trouble is the origin's.
  kUnreachable = 28,
  kQuota = 29,
};

struct Error {
  Code code = Code::kInternal;
  std::string message;
};

template <typename T>
using Result = std::expected<T, Error>;
using Status = Result<void>;

template <typename... Args>
[[nodiscard]] std::unexpected<Error> Fail(Code code, fmt::format_string<Args...> format,
                                          Args&&... args) {
  return std::unexpected(Error{code, fmt::format(format, std::forward<Args>(args)...)});
}

// Adds what was being attempted: "fetch block 7: GET a.tar: timed out".
[[nodiscard]] std::unexpected<Error> Wrap(Error cause, std::string_view attempt);

// Describes a failed system call, choosing the code from `error_number`.
[[nodiscard]] std::unexpected<Error> FailErrno(int error_number, std::string_view attempt);

template <typename T>
[[nodiscard]] bool Is(const Result<T>& result, Code code) {
  return !result && result.error().code == code;
}

// Aborts: for our own broken invariants, never for bad input.
[[noreturn]] void Panic(const char* file, int line, const char* condition);

namespace detail {
template <typename T>
T Unwrap(Result<T>&& result) {
  return *std::move(result);
}
inline void Unwrap(Status&& /*result*/) {}
}  // namespace detail

}  // namespace pcache

// Yields the value of a Result, or returns its error from the enclosing function.
#define PCACHE_TRY(...)                                                         \
  ({                                                                            \
    auto pcache_tried = (__VA_ARGS__);                                          \
    if (!pcache_tried) return std::unexpected(std::move(pcache_tried).error()); \
    ::pcache::detail::Unwrap(std::move(pcache_tried));                          \
  })

#define PCACHE_CHECK(condition) \
  ((condition) ? void() : ::pcache::Panic(__FILE__, __LINE__, #condition))
