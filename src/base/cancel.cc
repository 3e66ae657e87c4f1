#include "base/cancel.h"

#include <thread>

namespace pcache {
namespace {

thread_local CancelScope* innermost_scope = nullptr;

}  // namespace

CancelScope::CancelScope(std::function<bool()> cancelled)
    : cancelled_(std::move(cancelled)), outer_(std::exchange(innermost_scope, this)) {}

CancelScope::~CancelScope() { innermost_scope = outer_; }

bool Cancelled() {
  for (const CancelScope* scope = innermost_scope; scope != nullptr; scope = scope->outer_) {
    if (scope->cancelled_()) return true;
  }
  return false;
}

Status SleepFor(Duration duration) {
  const Instant deadline = Now() + duration;
  while (!Cancelled()) {
    const Duration left = deadline - Now();
    if (left <= 0s) return {};
    std::this_thread::sleep_for(std::min(left, kCancelPollInterval));
  }
  return Fail(Code::kInterrupted, "interrupted");
}

}  // namespace pcache
