#pragma once

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "base/clock.h"
#include "base/result.h"

namespace pcache {

// Makes the work this thread does cancellable while the scope lives. Everything that can wait for
// long (an origin, a socket, space on disk) polls Cancelled() and gives up with kInterrupted.
// Scopes nest, and any one of them can cancel.
class CancelScope {
 public:
  explicit CancelScope(std::function<bool()> cancelled);
  ~CancelScope();
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;

 private:
  friend bool Cancelled();

  std::function<bool()> cancelled_;
  CancelScope* outer_;
};

[[nodiscard]] bool Cancelled();

inline constexpr Duration kCancelPollInterval = 50ms;

// Fails with kInterrupted if cancelled first.
[[nodiscard]] Status SleepFor(Duration duration);

// Calls `ask`, which returns a Result, and gives up on it with kUnreachable after `patience`.
template <typename Ask>
[[nodiscard]] auto AnswerWithin(Duration patience, const Ask& ask) -> decltype(ask()) {
  const Instant began = Now();
  const auto overdue = [began, patience] { return Now() - began > patience; };
  const CancelScope impatience(overdue);
  auto answer = ask();
  if (!Is(answer, Code::kInterrupted) || !overdue()) return answer;
  return Fail(Code::kUnreachable, "no answer in {} s", patience / 1s);
}

// Waits until `done()`. Fails with kInterrupted if cancelled, or kUnavailable at `deadline`.
template <typename Predicate>
[[nodiscard]] Status WaitUntil(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
                               Instant deadline, Predicate done) {
  while (!done()) {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    const Instant now = Now();
    if (now >= deadline) return Fail(Code::kUnavailable, "timed out");
    changed.wait_until(lock, std::min<Instant>(deadline, now + kCancelPollInterval));
  }
  return {};
}

}  // namespace pcache
